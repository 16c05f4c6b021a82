#include "data/sources/detection/yolo_keypoints.hpp"

#include <algorithm>
#include <cmath>
#include <set>

namespace headrace {
namespace {

constexpr size_t box_value_count = 4;
constexpr size_t max_keypoint_count = 1024;
// A pose dataset has one line length, or two if it was merged. Traced outlines have many.
constexpr size_t max_pose_length_count = 2;
// The distance, in normalized coordinates, by which a box may exceed the image, and a keypoint its box.
constexpr double tolerance = 0.02;
// The maximum length of an edge at an outline's second vertex, relative to the longest other edge.
constexpr double max_edge_ratio = 3;

struct Point {
  double x;
  double y;
  bool operator==(const Point&) const = default;
};

bool has_plausible_keypoints(std::span<const double> values, size_t dimension) {
  const std::span<const double> keypoints = values.subspan(box_value_count);
  const size_t keypoint_count = keypoints.size() / dimension;
  if (keypoints.size() % dimension != 0 || keypoint_count > max_keypoint_count) return false;
  const auto is_inside_interval = [&](size_t axis, double coordinate) {
    return std::abs(coordinate - values[axis]) <= values[axis + 2] / 2 + tolerance;
  };
  size_t plausible_count = 0;
  bool has_visibility_flags = dimension == 3;
  for (size_t i = 0; i < keypoints.size(); i += dimension) {
    const bool is_unlabeled = keypoints[i] == 0 && keypoints[i + 1] == 0;
    if (is_unlabeled || (is_inside_interval(0, keypoints[i]) && is_inside_interval(1, keypoints[i + 1])))
      ++plausible_count;
    const double flag = keypoints[i + dimension - 1];
    has_visibility_flags = has_visibility_flags && (flag == 0 || flag == 1 || flag == 2);
  }
  const auto fits_in_image = [&](size_t axis) {
    return values[axis + 2] > 0 && std::abs(values[axis] - 0.5) + values[axis + 2] / 2 <= 0.5 + tolerance;
  };
  return has_visibility_flags ||
         (fits_in_image(0) && fits_in_image(1) && 2 * plausible_count >= keypoint_count);
}

// Returns whether the segments ab and cd cross, as opposed to touching or being disjoint.
bool do_segments_cross(Point a, Point b, Point c, Point d) {
  const auto compute_side = [](Point start, Point end, Point point) {
    return (end.x - start.x) * (point.y - start.y) - (end.y - start.y) * (point.x - start.x);
  };
  constexpr double rounding_error = 1e-20;
  return compute_side(a, b, c) * compute_side(a, b, d) < -rounding_error &&
         compute_side(c, d, a) * compute_side(c, d, b) < -rounding_error;
}

// Returns whether `values` trace an object's outline. Read as points, a pose line intersects itself, or has a
// spike at its second vertex, which is the box size. Any three points form a triangle, so an open triangle is
// no evidence.
bool is_outline(std::span<const double> values) {
  if (values.size() % 2 != 0) return false;
  std::vector<Point> points;
  for (size_t i = 0; i < values.size(); i += 2) points.push_back({values[i], values[i + 1]});
  const bool is_closed = points.front() == points.back();
  if (!is_closed) points.push_back(points.front());
  const size_t edge_count = points.size() - 1;
  if (!is_closed && edge_count == 3) return false;
  if (!is_closed && edge_count == 4 && !do_segments_cross(points[0], points[2], points[1], points[3]))
    return false;
  std::vector<double> lengths;
  for (size_t i = 0; i < edge_count; ++i) {
    lengths.push_back(std::hypot(points[i + 1].x - points[i].x, points[i + 1].y - points[i].y));
    for (size_t j = 0; j + 1 < i; ++j) {
      if (do_segments_cross(points[i], points[i + 1], points[j], points[j + 1])) return false;
    }
  }
  return is_closed ||
         std::min(lengths[0], lengths[1]) <= max_edge_ratio * std::ranges::max(std::span(lengths).subspan(2));
}

}  // namespace

std::optional<size_t> find_keypoint_dimension(std::span<const double> values) {
  for (const size_t dimension : {3, 2}) {
    if (values.size() > box_value_count && has_plausible_keypoints(values, dimension)) return dimension;
  }
  return {};
}

std::optional<size_t> find_possible_pose_line(const std::vector<std::vector<double>>& lines) {
  std::set<size_t> lengths;
  for (const std::vector<double>& values : lines) lengths.insert(values.size());
  if (lengths.size() > max_pose_length_count) return {};
  std::vector<size_t> pose_indices;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (find_keypoint_dimension(lines[i]) && !is_outline(lines[i])) pose_indices.push_back(i);
  }
  if (pose_indices.empty() || 2 * pose_indices.size() < lines.size()) return {};
  return pose_indices.front();
}

}  // namespace headrace
