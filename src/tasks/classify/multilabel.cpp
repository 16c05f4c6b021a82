// Multi-label classification, with one binary cross-entropy per class.

#include "distributed/torch_pch.hpp"
#include "tasks/classify/vector_task.hpp"
#include "tasks/common/class_weights.hpp"
#include "tasks/common/precision_recall.hpp"

namespace headrace {
namespace {

PrecisionRecallCurve make_curve(const at::Tensor& probabilities, const at::Tensor& is_positive) {
  const auto scores = probabilities.accessor<double, 1>();
  const auto flags = is_positive.accessor<bool, 1>();
  std::vector<ScoredPrediction> predictions(scores.size(0));
  for (int64_t index = 0; index < scores.size(0); ++index) predictions[index] = {scores[index], flags[index]};
  return {std::move(predictions), is_positive.sum().item<int64_t>()};
}

class MultilabelTask : public VectorTask {
 public:
  MultilabelTask(const TaskContext& context, const ClassWeights& class_weights, bool freezes_backbone)
      : VectorTask(context, freezes_backbone),
        positive_weights_(
            class_weights.compute_weights(context.data, [](const at::Tensor& counts, int64_t sample_count) {
              return (sample_count - counts).clamp_min(1) / counts;
            })) {}

  Loss loss(const Inputs& inputs) override {
    const at::Tensor outputs = compute_outputs(inputs);
    if (has_custom_loss()) return compute_custom_loss(inputs, outputs, inputs.vectors);
    const NoAutocastGuard no_autocast;
    const at::Tensor logits = no_autocast(outputs);
    // The copy occurs in the first step, which is never captured in a CUDA graph.
    if (positive_weights_.defined()) positive_weights_ = positive_weights_.to(logits.options());
    const at::Tensor loss =
        at::binary_cross_entropy_with_logits(logits, inputs.vectors.to(logits.scalar_type()), {},
                                             positive_weights_, at::Reduction::Sum) /
        (inputs.global_size * logits.size(1));
    return {loss, {{"loss", loss}}};
  }

  Prediction predict(const Inputs& inputs) override {
    const auto [features, logits] = compute_features_and_outputs(inputs);
    return {.embeddings = features, .logits = logits, .values = NoAutocastGuard()(logits).sigmoid()};
  }

 private:
  at::Tensor compute_outputs(const Inputs& inputs) final {
    return compute_features_and_outputs(inputs).second;
  }

  /// Classes without a positive sample are omitted from the means.
  Metrics compute_metrics(const at::Tensor& logits, const at::Tensor& targets, const SampleRows& samples,
                          EvaluationDetails& details) const override {
    const at::Tensor probabilities = logits.sigmoid();
    const at::Tensor is_positive = targets >= 0.5;
    const at::Tensor losses =
        at::binary_cross_entropy_with_logits(logits, targets, {}, {}, at::Reduction::None);
    const at::Tensor thresholds = at::full({probabilities.size(1)}, default_class_threshold, at::kDouble);
    Metrics class_metrics;
    double average_precision_sum = 0;
    double f1_sum = 0;
    double best_f1_sum = 0;
    for (int64_t label = 0; label < probabilities.size(1); ++label) {
      const auto support = is_positive.select(1, label).sum().item<int64_t>();
      if (support == 0) continue;
      const PrecisionRecallCurve curve =
          make_curve(probabilities.select(1, label), is_positive.select(1, label));
      const double average_precision = curve.compute_average_precision();
      const double threshold = curve.find_best_threshold(default_class_threshold);
      thresholds[label] = threshold;
      const PrecisionRecall best_point = curve.evaluate_threshold(threshold);
      average_precision_sum += average_precision;
      f1_sum += curve.evaluate_threshold(default_class_threshold).compute_f1();
      best_f1_sum += best_point.compute_f1();
      const std::string name = get_unique_class_name(class_names_, label);
      class_metrics.insert(class_metrics.end(),
                           {{"map/" + name, average_precision}, {"threshold/" + name, threshold}});
      ClassResult& result = details.classes.emplace_back(make_class_result(label, support, best_point));
      result.scores.insert(result.scores.end(), {{"AP", average_precision}, {"threshold", threshold}});
      result.curve = curve.sample_points();
    }
    details.worst_samples =
        samples.find_worst((losses * ((probabilities >= thresholds) != is_positive)).sum(1));

    const at::Tensor is_predicted = probabilities >= default_class_threshold;
    const auto count_true = [](const at::Tensor& flags) { return flags.sum().item<double>(); };
    const PrecisionRecall pooled_point = compute_precision_recall(
        count_true(is_predicted.logical_and(is_positive)), count_true(is_predicted), count_true(is_positive));
    const auto class_count = static_cast<double>(std::max<size_t>(details.classes.size(), 1));
    Metrics metrics{{"loss", losses.mean().item<double>()},
                    {"map", average_precision_sum / class_count},
                    {"f1", f1_sum / class_count},
                    {"micro_f1", pooled_point.compute_f1()},
                    {"best_f1", best_f1_sum / class_count}};
    metrics.insert(metrics.end(), class_metrics.begin(), class_metrics.end());
    return metrics;
  }

  at::Tensor positive_weights_;  ///< May be undefined.
};

}  // namespace

TaskPlan make_multilabel_plan(Options& options) {
  const ClassWeights class_weights(
      options,
      "the weight of each class's positive samples; balanced is its ratio of negatives to positives");
  const bool freezes_backbone = ImageLevelTask::parse_freeze_option(options);
  TaskPlan plan = VectorTask::make_plan(
      [=](const TaskContext& context) {
        return std::make_shared<MultilabelTask>(context, class_weights, freezes_backbone);
      },
      "multi_label");
  plan.watched_metric = "map";
  for (const char* name : {"map", "f1", "micro_f1", "best_f1", "threshold"})
    plan.metric_specs.push_back({name, MetricDirection::maximize, MetricUnit::fraction});
  plan.prediction_type = PredictionType::multiple_labels;
  return plan;
}

}  // namespace headrace
