#pragma once

#include <optional>
#include <span>
#include <vector>

// A YOLO line with more than four coordinates is either a polygon, or a box followed by keypoints. These
// functions take a line's values without its class index.

namespace headrace {

/// Returns 2 or 3, the number of values per keypoint, if `values` are plausible as a box with keypoints.
std::optional<size_t> find_keypoint_dimension(std::span<const double> values);

/// Returns the index of a line that may be a pose line, or nullopt if `lines` are polygons. `lines` are a
/// sample of one dataset. The time is quadratic in the length of a line, up to 1,024 points.
std::optional<size_t> find_possible_pose_line(const std::vector<std::vector<double>>& lines);

}  // namespace headrace
