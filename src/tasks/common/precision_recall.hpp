#pragma once

#include <vector>

#include "tasks/metrics.hpp"

namespace headrace {

struct ScoredPrediction {
  double score = 0;
  bool is_correct = false;
};

/// Returns the precision and the recall of `predicted_count` predictions, of which `correct_count` are among
/// the `positive_count` positives. A ratio without a denominator is 0.
PrecisionRecall compute_precision_recall(double correct_count, double predicted_count, double positive_count);

/// The precision and the recall at each distinct score.
class PrecisionRecallCurve {
 public:
  /// `positive_count` also counts the positives that have no prediction.
  PrecisionRecallCurve(std::vector<ScoredPrediction> predictions, int64_t positive_count);

  /// Returns the precision at each score, weighted by the increase in recall, without interpolation.
  double compute_average_precision() const;
  /// Returns the result of accepting the scores of at least `threshold`.
  PrecisionRecall evaluate_threshold(double threshold) const;
  /// Returns the threshold with the highest F1, halfway between two scores so that rounding does not change
  /// the result. Returns `default_threshold` if no prediction is correct.
  double find_best_threshold(double default_threshold) const;
  /// Returns at most about 100 points, for a chart.
  std::vector<PrecisionRecall> sample_points() const;

 private:
  std::vector<double> scores_;  ///< In descending order.
  std::vector<PrecisionRecall> points_;
};

/// Returns the row of one class, with "precision", "recall" and "F1".
ClassResult make_class_result(int64_t label, int64_t support, PrecisionRecall point);
/// Returns the rows of the classes that occur in `confusions`.
std::vector<ClassResult> summarize_confusions(const std::vector<Confusion>& confusions);

}  // namespace headrace
