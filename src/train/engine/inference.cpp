#include "train/engine/inference.hpp"

#include "distributed/torch_pch.hpp"
#include "tasks/evaluation.hpp"
#include "train/engine/device_context.hpp"
#include "train/logging/metric_utils.hpp"

namespace headrace {
namespace {

std::vector<Annotation> compute_top1_annotations(const at::Tensor& class_probabilities) {
  const auto [probabilities, labels] = class_probabilities.max(1);
  std::vector<Annotation> annotations(labels.numel());
  for (size_t i = 0; i < annotations.size(); ++i)
    annotations[i] = {.label = labels.data_ptr<int64_t>()[i],
                      .confidence = probabilities.data_ptr<float>()[i]};
  return annotations;
}

at::Tensor copy_to_host(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.to(at::kCPU, at::kFloat).contiguous() : at::empty({0});
}

std::span<const float> get_elements(const at::Tensor& tensor) {
  return {tensor.data_ptr<float>(), static_cast<size_t>(tensor.numel())};
}

}  // namespace

Thresholds::Thresholds(const Metrics& metrics, const std::vector<std::string>& class_names)
    : min_box_score(find_metric(metrics, "val/score_threshold").value_or(default_score_threshold)),
      min_probabilities(class_names.size(), default_class_threshold) {
  if (!find_metric(metrics, "val/best_f1")) return;
  for (int64_t label = 0; label < std::ssize(class_names); ++label) {
    min_probabilities[label] =
        find_metric(metrics, "val/threshold/" + get_unique_class_name(class_names, label))
            .value_or(default_class_threshold);
  }
}

std::vector<int64_t> Thresholds::select_labels(std::span<const float> probabilities) const {
  std::vector<int64_t> labels;
  for (int64_t label = 0; label < std::ssize(probabilities); ++label) {
    if (probabilities[label] >= min_probabilities.at(label)) labels.push_back(label);
  }
  return labels;
}

EvaluationResult evaluate_model(ModelReplica& model, Loader& validation_loader, Loader* bank_loader,
                                bool allows_model_selection, const std::function<void()>& on_batch_end) {
  Evaluation evaluation(validation_loader, bank_loader, model.uploader(),
                        model.device_context().collectives(), on_batch_end);
  if (allows_model_selection) evaluation.allow_model_selection();
  Metrics metrics;
  model.run_inference([&](Task& task) { metrics = task.evaluate(evaluation); });
  return {std::move(metrics), evaluation.confusion_matrix(), std::move(evaluation.details())};
}

void run_training_set_pass(ModelReplica& model, Loader& loader, const std::function<void()>& on_batch_end) {
  Evaluation evaluation(loader, nullptr, model.uploader(), model.device_context().collectives(),
                        on_batch_end);
  model.run_inference([&](Task& task) { task.visit_training_set(evaluation); });
}

void visit_batches(ModelReplica& model, Loader& loader,
                   const std::function<void(Task&, const Inputs&)>& on_batch) {
  model.run_inference([&](Task& task) {
    for (Cursor cursor; cursor.epoch == 0;) {
      const Batch batch = loader.get_batch(cursor);
      cursor = batch.slice.next;
      model.uploader().upload_batch(batch, [&](const Inputs& inputs) { on_batch(task, inputs); });
    }
  });
}

void predict_batches(ModelReplica& model, Loader& loader,
                     const std::function<void(const PredictionBatch&)>& on_batch) {
  visit_batches(model, loader, [&](Task& task, const Inputs& inputs) {
    Prediction prediction = task.predict(inputs);
    const bool has_single_label = prediction.logits.defined() && !prediction.values.defined();
    const at::Tensor values =
        copy_to_host(has_single_label ? prediction.logits.to(at::kFloat).softmax(1) : prediction.values);
    if (has_single_label) prediction.annotations = compute_top1_annotations(values);
    const at::Tensor embeddings = copy_to_host(prediction.embeddings);
    on_batch({{inputs.batch->indices.get_data<int64_t>(), inputs.batch_indices.size()},
              get_elements(embeddings),
              prediction.annotations,
              get_elements(values)});
  });
}

}  // namespace headrace
