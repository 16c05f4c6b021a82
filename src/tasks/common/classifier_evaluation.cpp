#include <map>

#include "distributed/torch_pch.hpp"
#include "tasks/common/precision_recall.hpp"
#include "tasks/evaluation.hpp"

namespace headrace {
namespace {

/// Precision-recall curves need every sample's probabilities, so larger evaluations have none.
constexpr int64_t max_probability_count = int64_t{1} << 20;

/// The columns of a sample's row, which its class probabilities may follow.
enum Column { target_column, prediction_column, error_column, column_count };

at::Tensor make_sample_rows(const at::Tensor& logits, const at::Tensor& labels, bool includes_probabilities) {
  const at::Tensor log_probabilities = logits.to(at::kFloat).log_softmax(1);
  const at::Tensor predictions = logits.argmax(1);
  const at::Tensor errors =
      -log_probabilities.gather(1, labels.unsqueeze(1)).squeeze(1) * (predictions != labels);
  const at::Tensor rows = at::stack({labels.to(at::kFloat), predictions.to(at::kFloat), errors}, 1);
  return includes_probabilities ? at::cat({rows, log_probabilities.exp()}, 1) : rows;
}

EvaluationDetails summarize_samples(const SampleRows& samples) {
  const auto rows = samples.values.accessor<float, 2>();
  std::map<std::pair<int64_t, int64_t>, int64_t> counts;
  for (int64_t row = 0; row < rows.size(0); ++row)
    ++counts[{rows[row][target_column], rows[row][prediction_column]}];
  EvaluationDetails details{.worst_samples = samples.find_worst(samples.values.select(1, error_column))};
  for (const auto& [labels, count] : counts)
    details.confusions.push_back({labels.first, labels.second, count});
  details.classes = summarize_confusions(details.confusions);
  if (rows.size(1) == column_count) return details;
  for (ClassResult& result : details.classes) {
    std::vector<ScoredPrediction> predictions(rows.size(0));
    for (int64_t row = 0; row < rows.size(0); ++row)
      predictions[row] = {rows[row][column_count + result.label],
                          static_cast<int64_t>(rows[row][target_column]) == result.label};
    const PrecisionRecallCurve curve(std::move(predictions), result.support);
    result.scores.emplace_back("AP", curve.compute_average_precision());
    result.curve = curve.sample_points();
  }
  return details;
}

}  // namespace

MetricSpecs get_classification_metric_specs() {
  return {{"loss", MetricDirection::minimize},
          {"top1", MetricDirection::maximize, MetricUnit::fraction},
          {"top5", MetricDirection::maximize, MetricUnit::fraction},
          {"knn_top1", MetricDirection::maximize, MetricUnit::fraction}};
}

Metrics evaluate_classifier(Evaluation& evaluation, const Backbone& backbone,
                            const std::function<Prediction(const Inputs&)>& predict, int64_t class_count,
                            const std::optional<KnnOptions>& knn_options) {
  const auto compute_normalized_features = [&](const Inputs& inputs) {
    return l2_normalize(backbone.forward(inputs.views[0]).to(at::kFloat));
  };
  const Evaluation::FeatureBank bank =
      knn_options ? evaluation.collect_feature_bank(backbone.features(), compute_normalized_features)
                  : Evaluation::FeatureBank();
  const bool has_curves = evaluation.get_source().size() * class_count <= max_probability_count;
  const auto evaluate_batch = [&](const Inputs& inputs) {
    const Prediction prediction = predict(inputs);
    const NoAutocastGuard no_autocast;
    const at::Tensor sums = prediction.logits.defined()
                                ? compute_classification_sums(prediction.logits, inputs.labels)
                                : inputs.labels.new_zeros({3}, at::kDouble);
    const at::Tensor rows = prediction.logits.defined()
                                ? make_sample_rows(prediction.logits, inputs.labels, has_curves)
                                : at::Tensor();
    if (!knn_options) return std::pair(sums, rows);
    const at::Tensor knn_predictions =
        predict_knn_labels(l2_normalize(prediction.embeddings.to(at::kFloat)), bank.features, bank.labels,
                           class_count, *knn_options);
    return std::pair(at::cat({sums, (knn_predictions == inputs.labels).sum(at::kDouble).view(1)}), rows);
  };
  SampleRows samples;
  const std::vector<double> means = evaluation.compute_means_and_rows(
      knn_options ? 4 : 3, column_count + (has_curves ? class_count : 0), samples, evaluate_batch);
  evaluation.details() = summarize_samples(samples);
  Metrics metrics{{"loss", means[0]}, {"top1", means[1]}, {"top5", means[2]}};
  if (knn_options) metrics.emplace_back("knn_top1", means[3]);
  return metrics;
}

}  // namespace headrace
