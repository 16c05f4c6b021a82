#include "tasks/common/precision_recall.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

namespace headrace {

PrecisionRecall compute_precision_recall(double correct_count, double predicted_count,
                                         double positive_count) {
  return {correct_count / std::max(predicted_count, 1.0), correct_count / std::max(positive_count, 1.0)};
}

PrecisionRecallCurve::PrecisionRecallCurve(std::vector<ScoredPrediction> predictions,
                                           int64_t positive_count) {
  std::erase_if(predictions, [](const ScoredPrediction& prediction) { return std::isnan(prediction.score); });
  std::ranges::sort(predictions, std::greater(), &ScoredPrediction::score);
  double correct_count = 0;
  for (size_t index = 0; index < predictions.size(); ++index) {
    correct_count += predictions[index].is_correct ? 1 : 0;
    if (index + 1 < predictions.size() && predictions[index + 1].score == predictions[index].score) continue;
    scores_.push_back(predictions[index].score);
    points_.push_back(compute_precision_recall(correct_count, index + 1, positive_count));
  }
}

double PrecisionRecallCurve::compute_average_precision() const {
  double sum = 0;
  for (double previous_recall = 0; const auto [precision, recall] : points_)
    sum += precision * (recall - std::exchange(previous_recall, recall));
  return sum;
}

PrecisionRecall PrecisionRecallCurve::evaluate_threshold(double threshold) const {
  const auto accepted_count = std::ranges::upper_bound(scores_, threshold, std::greater()) - scores_.begin();
  return accepted_count > 0 ? points_[accepted_count - 1] : PrecisionRecall();
}

double PrecisionRecallCurve::find_best_threshold(double default_threshold) const {
  const auto best_point = std::ranges::max_element(points_, {}, &PrecisionRecall::compute_f1);
  if (best_point == points_.end() || best_point->recall == 0) return default_threshold;
  const size_t index = best_point - points_.begin();
  return (scores_[index] + (index + 1 < scores_.size() ? scores_[index + 1] : 0)) / 2;
}

std::vector<PrecisionRecall> PrecisionRecallCurve::sample_points() const {
  constexpr double min_recall_step = 0.01;
  std::vector<PrecisionRecall> samples;
  for (const PrecisionRecall& point : points_) {
    const double recall_step = point.recall - (samples.empty() ? 0 : samples.back().recall);
    if (recall_step > 0 && (recall_step >= min_recall_step || point.recall == points_.back().recall))
      samples.push_back(point);
  }
  return samples;
}

ClassResult make_class_result(int64_t label, int64_t support, PrecisionRecall point) {
  return {
      label, support, {{"precision", point.precision}, {"recall", point.recall}, {"F1", point.compute_f1()}}};
}

std::vector<ClassResult> summarize_confusions(const std::vector<Confusion>& confusions) {
  struct Counts {
    int64_t correct = 0;
    int64_t predicted = 0;
    int64_t positive = 0;
  };
  std::map<int64_t, Counts> counts_by_label;
  for (const auto [target, prediction, count] : confusions) {
    counts_by_label[target].positive += count;
    counts_by_label[prediction].predicted += count;
    if (target == prediction) counts_by_label[target].correct += count;
  }
  std::vector<ClassResult> results;
  results.reserve(counts_by_label.size());
  for (const auto& [label, counts] : counts_by_label) {
    results.push_back(make_class_result(
        label, counts.positive, compute_precision_recall(counts.correct, counts.predicted, counts.positive)));
  }
  return results;
}

}  // namespace headrace
