#pragma once

#include <vector>

#include "image/annotation.hpp"

namespace headrace::detect {

/// Maps boxes from a view's coordinates to the original image's, and clips them to the image. Boxes outside
/// the image are dropped.
std::vector<Box> map_boxes_to_original(const std::vector<Box>& boxes, const ViewTransform& view_transform);

/// Applies per-class non-maximum suppression (NMS) to one image's boxes. Returns, by descending score, the
/// first `max_box_count` boxes whose IoU with each selected box of their class is at most `iou_threshold`.
/// Boxes with equal scores keep their order.
std::vector<Box> apply_nms(std::vector<Box> boxes, double iou_threshold, size_t max_box_count);

}  // namespace headrace::detect
