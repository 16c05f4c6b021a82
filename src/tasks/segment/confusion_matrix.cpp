#include "tasks/segment/confusion_matrix.hpp"

#include <algorithm>

#include "tasks/common/precision_recall.hpp"

namespace headrace::segment {

double ConfusionMatrix::update(const Mask& target, const Mask& prediction) {
  const int width = prediction.size.width;
  double pixel_count = 0;
  double wrong_count = 0;
  for (int y = 0; y < prediction.size.height; ++y) {
    const uint16_t* target_row = &target.labels[int64_t{y} * width];
    const uint16_t* predicted_row = &prediction.labels[int64_t{y} * width];
    // Counting runs of equal pixels avoids a dependency chain of increments to one cell.
    for (int x = 0, end = 0; x < width; x = end) {
      while (end < width && target_row[end] == target_row[x] && predicted_row[end] == predicted_row[x]) ++end;
      if (target_row[x] >= class_count_) continue;
      counts_[target_row[x] * class_count_ + predicted_row[x]] += end - x;
      pixel_count += end - x;
      if (target_row[x] != predicted_row[x]) wrong_count += end - x;
    }
  }
  return wrong_count / std::max(pixel_count, 1.0);
}

EvaluationDetails ConfusionMatrix::compute_details() const {
  EvaluationDetails details;
  for (int64_t cell = 0; cell < std::ssize(counts_); ++cell) {
    if (counts_[cell] > 0)
      details.confusions.push_back(
          {cell / class_count_, cell % class_count_, static_cast<int64_t>(counts_[cell])});
  }
  details.classes = summarize_confusions(details.confusions);
  for (ClassResult& result : details.classes) {
    const double f1 = result.scores.back().second;
    result.scores.emplace_back("IoU", f1 / (2 - f1));
  }
  return details;
}

ConfusionCounts ConfusionMatrix::to_confusion_counts() const {
  ConfusionCounts rows;
  for (auto row = counts_.begin(); row != counts_.end(); row += class_count_)
    rows.emplace_back(row, row + class_count_);
  return rows;
}

Metrics ConfusionMatrix::compute_metrics(const std::vector<std::string>& class_names,
                                         int64_t ignore_index) const {
  Metrics ious;
  double iou_sum = 0;
  double correct_count = 0;
  double pixel_count = 0;
  for (int label = 0; label < class_count_; ++label) {
    double target_count = 0;
    double predicted_count = 0;
    for (int other_label = 0; other_label < class_count_; ++other_label) {
      target_count += counts_[label * class_count_ + other_label];
      predicted_count += counts_[other_label * class_count_ + label];
    }
    const double intersection = counts_[label * class_count_ + label];
    correct_count += intersection;
    pixel_count += target_count;
    if (label == ignore_index || target_count + predicted_count == 0) continue;
    const bool has_unique_name =
        label < std::ssize(class_names) && std::ranges::count(class_names, class_names[label]) == 1;
    ious.emplace_back("iou/" + (has_unique_name ? class_names[label] : std::to_string(label)),
                      intersection / (target_count + predicted_count - intersection));
    iou_sum += ious.back().second;
  }
  Metrics metrics{{"miou", iou_sum / ious.size()}, {"pixel_accuracy", correct_count / pixel_count}};
  metrics.insert(metrics.end(), ious.begin(), ious.end());
  return metrics;
}

}  // namespace headrace::segment
