#include "tasks/detect/average_precision.hpp"

#include <functional>

#include "tasks/detect/iou.hpp"

namespace headrace::detect {
namespace {

constexpr int iou_threshold_count = 10;
constexpr int recall_threshold_count = 101;
constexpr size_t max_detections_per_class = 100;

/// Sorts `items` by class, and within a class by descending score.
template <class Item>
void sort_by_class_and_score(std::vector<Item>& items) {
  std::ranges::stable_sort(items, {}, [](const Item& item) { return std::pair(item.label, -item.score); });
}

/// Greedily matches detections to the ground-truth boxes of one class in one image.
class DetectionMatcher {
 public:
  DetectionMatcher(std::span<const Box> ground_truth, int64_t label) {
    for (const Box& box : ground_truth) {
      if (box.label == label) boxes_.push_back(box);
    }
    matched_masks_.resize(boxes_.size());
  }

  DetectionMatch match_detection(const Box& detection) {
    ious_.clear();
    for (const Box& box : boxes_) ious_.push_back(compute_iou(detection, box));
    const double difficult_iou = get_difficult_iou();
    DetectionMatch result{detection.score, static_cast<int32_t>(detection.label)};
    for (int threshold_index = 0; threshold_index < iou_threshold_count; ++threshold_index) {
      // The threshold is rounded as by NumPy's linspace, since an IoU may equal it exactly.
      const double threshold = 0.5 + threshold_index * ((0.95 - 0.5) / (iou_threshold_count - 1));
      const auto bit = static_cast<uint16_t>(1 << threshold_index);
      if (difficult_iou >= threshold) {
        result.ignored_mask |= bit;
        continue;
      }
      uint16_t* best_match_mask = nullptr;
      bool is_in_crowd = false;
      double best_iou = threshold;
      for (size_t index = 0; index < boxes_.size(); ++index) {
        if (boxes_[index].is_difficult) continue;
        if (boxes_[index].is_crowd) {
          is_in_crowd |= ious_[index] >= threshold;
        } else if ((matched_masks_[index] & bit) == 0 && ious_[index] >= best_iou) {
          best_iou = ious_[index];
          best_match_mask = &matched_masks_[index];
        }
      }
      if (best_match_mask != nullptr) {
        *best_match_mask |= bit;
        result.matched_mask |= bit;
      } else if (is_in_crowd) {
        result.ignored_mask |= bit;
      }
    }
    return result;
  }

 private:
  /// Returns the detection's highest IoU with an object if that object is difficult, and 0 otherwise. Pascal
  /// VOC assigns a detection to that object, whether or not an earlier detection has matched it.
  double get_difficult_iou() const {
    double best_iou = 0;
    bool is_difficult = false;
    for (size_t index = 0; index < boxes_.size(); ++index) {
      const Box& box = boxes_[index];
      if ((box.is_crowd && !box.is_difficult) || ious_[index] <= best_iou) continue;
      best_iou = ious_[index];
      is_difficult = box.is_difficult;
    }
    return is_difficult ? best_iou : 0;
  }

  std::vector<Box> boxes_;
  std::vector<uint16_t> matched_masks_;
  std::vector<double> ious_;
};

/// Returns the interpolated AP: the mean, over the recall thresholds, of the maximum precision at that recall
/// or above.
double compute_average_precision(std::span<const DetectionMatch> sorted_matches, int64_t object_count,
                                 int threshold_index) {
  std::vector<double> precisions;  // The precision at each true positive.
  double detection_count = 0;
  for (const DetectionMatch& match : sorted_matches) {
    if ((match.ignored_mask >> threshold_index & 1) == 0) ++detection_count;
    if ((match.matched_mask >> threshold_index & 1) != 0)
      precisions.push_back((precisions.size() + 1) / detection_count);
  }
  double sum = 0;
  double max_precision = 0;
  size_t true_positive_count = precisions.size();
  for (int recall_index = recall_threshold_count - 1; recall_index >= 0; --recall_index) {
    const double recall = recall_index * (1.0 / (recall_threshold_count - 1));
    for (; true_positive_count > 0 && static_cast<double>(true_positive_count) / object_count >= recall;
         --true_positive_count)
      max_precision = std::max(max_precision, precisions[true_positive_count - 1]);
    sum += max_precision;
  }
  return sum / recall_threshold_count;
}

double average_over_thresholds(std::span<const DetectionMatch> sorted_matches, int64_t object_count) {
  double sum = 0;
  for (int threshold_index = 0; threshold_index < iou_threshold_count; ++threshold_index)
    sum += compute_average_precision(sorted_matches, object_count, threshold_index);
  return sum / iou_threshold_count;
}

}  // namespace

std::vector<DetectionMatch> match_detections(std::vector<Box> detections, std::span<const Box> ground_truth) {
  sort_by_class_and_score(detections);
  std::vector<DetectionMatch> matches;
  for (std::span<const Box> remaining_boxes = detections; !remaining_boxes.empty();) {
    const size_t count =
        std::ranges::equal_range(remaining_boxes, remaining_boxes.front().label, {}, &Box::label).size();
    DetectionMatcher matcher(ground_truth, remaining_boxes.front().label);
    for (const Box& detection : remaining_boxes.first(std::min(count, max_detections_per_class)))
      matches.push_back(matcher.match_detection(detection));
    remaining_boxes = remaining_boxes.subspan(count);
  }
  return matches;
}

Metrics compute_map_metrics(std::vector<DetectionMatch> matches, std::span<const int64_t> object_counts,
                            std::span<const std::string> class_names) {
  sort_by_class_and_score(matches);
  const auto present_class_count =
      std::ranges::count_if(object_counts, [](int64_t count) { return count > 0; });
  if (present_class_count == 0) return {};
  Metrics metrics{{"map50", 0}, {"map", 0}};
  for (int label = 0; label < std::ssize(object_counts); ++label) {
    if (object_counts[label] == 0) continue;
    const auto sorted_matches = std::ranges::equal_range(matches, label, {}, &DetectionMatch::label);
    const double ap50 = compute_average_precision(sorted_matches, object_counts[label], 0);
    const double ap = average_over_thresholds(sorted_matches, object_counts[label]);
    metrics[0].second += ap50;
    metrics[1].second += ap;
    const std::string name = get_unique_class_name(class_names, label);
    metrics.emplace_back("map50/" + name, ap50);
    metrics.emplace_back("map/" + name, ap);
  }
  metrics[0].second /= present_class_count;
  metrics[1].second /= present_class_count;
  return metrics;
}

PrecisionRecallCurve make_precision_recall_curve(std::span<const DetectionMatch> matches,
                                                 int64_t object_count) {
  std::vector<ScoredPrediction> predictions;
  for (const DetectionMatch& match : matches) {
    if ((match.ignored_mask & 1) == 0) predictions.push_back({match.score, (match.matched_mask & 1) != 0});
  }
  return {std::move(predictions), object_count};
}

std::vector<ClassResult> compute_class_results(std::vector<DetectionMatch> matches,
                                               std::span<const int64_t> object_counts,
                                               double score_threshold) {
  sort_by_class_and_score(matches);
  std::vector<ClassResult> results;
  for (int label = 0; label < std::ssize(object_counts); ++label) {
    const int64_t object_count = object_counts[label];
    if (object_count == 0) continue;
    const auto sorted_matches = std::ranges::equal_range(matches, label, {}, &DetectionMatch::label);
    const PrecisionRecallCurve curve = make_precision_recall_curve(sorted_matches, object_count);
    ClassResult& result = results.emplace_back(
        make_class_result(label, object_count, curve.evaluate_threshold(score_threshold)));
    result.scores.insert(result.scores.end(),
                         {{"AP50", compute_average_precision(sorted_matches, object_count, 0)},
                          {"AP", average_over_thresholds(sorted_matches, object_count)}});
    result.curve = curve.sample_points();
  }
  return results;
}

int64_t count_errors(std::span<const DetectionMatch> matches, int64_t object_count, double score_threshold) {
  int64_t error_count = object_count;
  for (const DetectionMatch& match : matches) {
    if (match.score >= score_threshold && (match.ignored_mask & 1) == 0)
      error_count += (match.matched_mask & 1) != 0 ? -1 : 1;
  }
  return error_count;
}

}  // namespace headrace::detect
