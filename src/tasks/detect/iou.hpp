#pragma once

#include <algorithm>

#include "image/box.hpp"

namespace headrace::detect {

inline double compute_area(const Box& box) {
  return (double{box.right} - box.left) * (double{box.bottom} - box.top);
}

/// Returns the intersection over union. If `other` is a crowd, it returns the intersection over the area of
/// `box`, as COCO does.
inline double compute_iou(const Box& box, const Box& other) {
  const double width = double{std::min(box.right, other.right)} - std::max(box.left, other.left);
  const double height = double{std::min(box.bottom, other.bottom)} - std::max(box.top, other.top);
  if (width <= 0 || height <= 0) return 0;
  const double intersection = width * height;
  return intersection / (other.is_crowd && !other.is_difficult
                             ? compute_area(box)
                             : compute_area(box) + compute_area(other) - intersection);
}

}  // namespace headrace::detect
