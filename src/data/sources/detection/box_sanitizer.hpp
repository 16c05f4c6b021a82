#pragma once

#include <cmath>
#include <span>
#include <string>
#include <vector>

#include "data/sources/common/warning_counter.hpp"
#include "image/box.hpp"
#include "image/pixels.hpp"

namespace headrace {

/// Accumulates the bounding box of a set of points.
struct BoundsAccumulator {
  void add_point(double x, double y);
  bool has_points() const { return box.left <= box.right; }

  Box box{INFINITY, INFINITY, -INFINITY, -INFINITY};
};

/// Returns the axis-aligned box that encloses `box` after a rotation by `degrees` about its center.
Box enclose_rotated_box(Box box, double degrees);

/// Returns whether an image's `boxes`, which should be in pixels, are fractions of its size instead.
/// `declared_size` may be empty.
bool has_normalized_coordinates(std::span<const Box> boxes, Size declared_size);

/// Makes annotated boxes valid for training, and counts the clipped and the dropped boxes.
class BoxSanitizer {
 public:
  /// Orders each box's corners, clips it to the image, and drops it if its area is 0. `width` and `height`
  /// are 1 for normalized boxes, and infinite if unknown. `location` identifies the annotation in warnings.
  void sanitize_boxes(std::vector<Box>& boxes, float width, float height, std::string_view location);
  /// Returns the messages for `Source::get_warnings`.
  std::vector<std::string> get_warnings() const;

 private:
  WarningCounter dropped_boxes_;
  WarningCounter clipped_boxes_;
};

}  // namespace headrace
