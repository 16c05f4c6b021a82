#include "tasks/ssl/pretraining_task.hpp"

#include "core/error.hpp"
#include "distributed/torch_pch.hpp"
#include "tasks/common/custom_model_adapter.hpp"
#include "tasks/evaluation.hpp"

namespace headrace::ssl {
namespace {

constexpr const char* single_default_view = R"(
- {name: RandomResizedCrop, size: 224, scale: [0.2, 1.0]}
- RandomHorizontalFlip
- {name: Normalize, mean: 0.449, std: 0.226}
)";

constexpr const char* two_default_views = R"(
- &view
  - {name: RandomResizedCrop, size: 224}
  - RandomHorizontalFlip
  - name: RandomApply
    transforms: [{name: ColorJitter, brightness: 0.8, contrast: 0.8, saturation: 0.8, hue: 0.2}]
    p: 0.8
  - {name: RandomGrayscale, p: 0.2}
  - {name: RandomApply, transforms: [{name: GaussianBlur, sigma: [0.1, 2.0]}], p: 0.5}
  - {name: Normalize, mean: 0.449, std: 0.226}
- *view
)";

/// Returns the RMS distance of the L2-normalized embeddings from their mean. It is near 1 if they are uniform
/// on the sphere, and 0 if they have collapsed to a point.
at::Tensor compute_spread(const at::Tensor& embeddings, const LocalBatch& local_batch) {
  const at::Tensor mean =
      local_batch.all_reduce(l2_normalize(embeddings.detach()).sum(0)) / local_batch.global_size;
  return local_batch.scale_by_batch_fraction((1 - mean.square().sum()).clamp_min(0).sqrt());
}

MetricSpecs get_metric_specs() {
  // Untrained networks have a spread above 0.1, and well-trained ones approach 1.
  constexpr double min_spread = 0.05;
  MetricSpecs specs = get_classification_metric_specs();
  specs.push_back({"probe_loss", MetricDirection::minimize});
  specs.push_back({"spread", MetricDirection::maximize, MetricUnit::number,
                   LowValueWarning{min_spread, "the embeddings have collapsed to nearly one point",
                                   "if this persists, check that the views differ, or change optimizer.lr"}});
  return specs;
}

}  // namespace

ProbeOptions::ProbeOptions(Options& options)
    : learning_rate(options.get<double>("probe_lr", 0.1,
                                        "the linear probe's learning rate, scaled as optimizer.lr is", {0})),
      knn_options(KnnOptions::parse(options)) {}

PretrainingTask::PretrainingTask(const TaskContext& context, const ProbeOptions& probe_options,
                                 bool accepts_custom_model)
    : seed_(context.seed),
      probe_options_(probe_options),
      class_count_(context.data.class_count),
      collectives_(*context.layer_context.collectives) {
  if (context.model && accepts_custom_model) {
    backbone_ = std::make_shared<CustomModelAdapter>(register_module("model", context.model()),
                                                     custom_head_description);
  } else {
    backbone_ = register_module("backbone", context.backbone());
  }
  if (context.data.fields.has_label)
    probe_ = register_module("probe", std::make_shared<Linear>(backbone_->features(), class_count_));
}

std::vector<ParamGroupSpec> PretrainingTask::get_param_groups() const {
  if (!probe_) return {};
  return {{.module_name = "probe", .auxiliary_lr = probe_options_.learning_rate}};
}

Loss PretrainingTask::loss(const Inputs& inputs) {
  const LocalBatch local_batch(inputs, collectives_);
  const StepOutput output = compute_step(local_batch);
  Loss loss{output.loss, {{"loss", output.loss}}};
  if (output.embeddings.defined())
    loss.terms.emplace_back("spread", compute_spread(output.embeddings[0], local_batch));
  if (!probe_) return loss;
  const at::Tensor features = output.features.detach().slice(0, 0, 2);
  const at::Tensor logits =
      local_batch.run_with_autocast([&] { return probe_->forward(features.flatten(0, 1)); });
  const at::Tensor probe_loss =
      summed_cross_entropy(logits, at::cat(std::vector(features.size(0), inputs.labels))) /
      (features.size(0) * local_batch.global_size);
  loss.objective = output.loss + probe_loss;
  loss.terms.emplace_back("probe_loss", probe_loss);
  return loss;
}

Metrics PretrainingTask::evaluate(Evaluation& evaluation) {
  // With a single class, every accuracy would be 100%.
  if (!probe_ || class_count_ < 2 || !evaluation.has_labels(class_count_)) return {};
  Metrics metrics = evaluate_classifier(
      evaluation, *backbone_, [&](const Inputs& inputs) { return predict(inputs); }, class_count_,
      probe_options_.knn_options);
  metrics.front().first = "probe_loss";
  return metrics;
}

Prediction PretrainingTask::predict(const Inputs& inputs) {
  const at::Tensor features = backbone_->forward(inputs.views[0]);
  return {features, probe_ ? probe_->forward(features) : at::Tensor()};
}

PhiloxGenerator PretrainingTask::make_sample_generator(const Inputs& inputs, int64_t row,
                                                       int64_t view_index) const {
  const Cursor& start = inputs.batch->slice.start;
  // Weight initialization uses substream 0.
  return PhiloxGenerator(seed_, RngStream::model, start.epoch, start.position + inputs.offset + row,
                         1 + view_index);
}

Vit& require_vit(Backbone& backbone) {
  auto* vit = dynamic_cast<Vit*>(&backbone);
  if (vit == nullptr) {
    fail_input(
        "this task masks patches, so it needs a built-in vision transformer; set backbone.name to one "
        "such as vit_small or dinov2_small");
  }
  return *vit;
}

at::Tensor get_sample_indices(const Inputs& inputs) {
  return at::tensor(at::ArrayRef(inputs.batch->indices.get_data<int64_t>(), inputs.batch_indices.size()))
      .unsqueeze(1);
}

at::Tensor sample_permutation(PhiloxGenerator generator, int64_t size) {
  std::vector<int64_t> permutation(size);
  for (int64_t index = 0; index < size; ++index) {
    permutation[index] = index;
    std::swap(permutation[index], permutation[generator.sample_integer(index + 1)]);
  }
  return at::tensor(permutation, at::kLong);
}

TaskPlan make_pretraining_plan(std::function<std::shared_ptr<Task>(const TaskContext&)> build,
                               bool is_single_view) {
  return {.build = std::move(build),
          .default_views = is_single_view ? single_default_view : two_default_views,
          .watched_metric = "knn_top1",
          .needs_feature_bank = true,
          .metric_specs = get_metric_specs(),
          .reports_embeddings = true};
}

}  // namespace headrace::ssl
