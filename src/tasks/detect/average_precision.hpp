#pragma once

#include <span>
#include <string>
#include <vector>

#include "image/box.hpp"
#include "tasks/common/precision_recall.hpp"

// COCO's mean average precision (mAP), over boxes of all sizes. Detections are matched per image, on any
// rank, and the matches of all images are then accumulated.

namespace headrace::detect {

/// The match result of one detection. Bit i of a mask corresponds to the IoU threshold 0.5 + 0.05 i.
struct DetectionMatch {
  float score = 0;
  int32_t label = 0;
  uint16_t matched_mask = 0;  ///< The detection is a true positive.
  uint16_t ignored_mask = 0;  ///< The detection matches a crowd or a difficult object, and is not counted.
};

/// Matches one image's detections to its ground-truth boxes. Only the 100 highest-scoring detections of each
/// class are evaluated.
std::vector<DetectionMatch> match_detections(std::vector<Box> detections, std::span<const Box> ground_truth);

/// Returns "map50" and "map", followed by "map50/NAME" and "map/NAME" for each class. `object_counts` is the
/// number of ground-truth boxes per class, excluding crowds; a class without any is omitted. Matches with
/// equal scores keep their order.
Metrics compute_map_metrics(std::vector<DetectionMatch> matches, std::span<const int64_t> object_counts,
                            std::span<const std::string> class_names);

// The following functions count the matches at an IoU of 0.5.

PrecisionRecallCurve make_precision_recall_curve(std::span<const DetectionMatch> matches,
                                                 int64_t object_count);
/// Returns each class's precision, recall and F1 at `score_threshold`, its AP50 and AP, and its curve.
std::vector<ClassResult> compute_class_results(std::vector<DetectionMatch> matches,
                                               std::span<const int64_t> object_counts,
                                               double score_threshold);
/// Returns the number of false detections and missed objects of one image.
int64_t count_errors(std::span<const DetectionMatch> matches, int64_t object_count, double score_threshold);

}  // namespace headrace::detect
