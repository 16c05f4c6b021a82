#pragma once

#include "image/annotation.hpp"
#include "tasks/metrics.hpp"

namespace headrace::segment {

/// Counts pixels by true class and predicted class.
class ConfusionMatrix {
 public:
  explicit ConfusionMatrix(int class_count)
      : class_count_(class_count), counts_(int64_t{class_count} * class_count) {}

  /// Counts one image. Both masks must have the same size. Pixels whose target is not a class are ignored.
  /// Returns the fraction of the counted pixels that are wrong.
  double update(const Mask& target, const Mask& prediction);
  /// Returns the counts in row-major order, with one row per true class. Doubles are exact up to 2^53.
  std::vector<double>& counts() { return counts_; }
  ConfusionCounts to_confusion_counts() const;
  /// Returns the nonzero counts, and each class's pixel count, precision, recall, F1 and IoU.
  EvaluationDetails compute_details() const;

  /// Returns "miou", "pixel_accuracy" and "iou/NAME". It omits the IoU of `ignore_index`, and of any class
  /// that occurs in neither the targets nor the predictions.
  Metrics compute_metrics(const std::vector<std::string>& class_names, int64_t ignore_index) const;

 private:
  int class_count_;
  std::vector<double> counts_;
};

}  // namespace headrace::segment
