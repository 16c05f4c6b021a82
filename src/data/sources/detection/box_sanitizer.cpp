#include "data/sources/detection/box_sanitizer.hpp"

#include <algorithm>
#include <numbers>

namespace headrace {
namespace {

// Rounding and 1-based pixel coordinates put many edges outside the image by up to this fraction of its size,
// which needs no warning.
constexpr float clip_tolerance = 0.005F;

// Returns whether the interval exceeded [0, extent] by more than `clip_tolerance`.
bool clip_interval(float& low, float& high, float extent) {
  if (low > high) std::swap(low, high);
  const bool exceeds_tolerance = low < -clip_tolerance * extent || high > (1 + clip_tolerance) * extent;
  low = std::clamp(low, 0.F, extent);
  high = std::clamp(high, 0.F, extent);
  return exceeds_tolerance;
}

bool is_empty(const Box& box) { return !(box.left < box.right && box.top < box.bottom); }

}  // namespace

void BoundsAccumulator::add_point(double x, double y) {
  box.left = std::min(box.left, static_cast<float>(x));
  box.top = std::min(box.top, static_cast<float>(y));
  box.right = std::max(box.right, static_cast<float>(x));
  box.bottom = std::max(box.bottom, static_cast<float>(y));
}

Box enclose_rotated_box(Box box, double degrees) {
  if (!std::isfinite(degrees) || std::fmod(degrees, 180) == 0) return box;
  const double radians = std::fmod(degrees, 180) * std::numbers::pi / 180;
  const double cosine = std::abs(std::cos(radians));
  const double sine = std::abs(std::sin(radians));
  const double width = std::abs(box.right - box.left);
  const double height = std::abs(box.bottom - box.top);
  const auto resize_interval = [](float& low, float& high, double length) {
    const double center = (double{low} + high) / 2;
    low = static_cast<float>(center - length / 2);
    high = static_cast<float>(center + length / 2);
  };
  resize_interval(box.left, box.right, width * cosine + height * sine);
  resize_interval(box.top, box.bottom, width * sine + height * cosine);
  return box;
}

bool has_normalized_coordinates(std::span<const Box> boxes, Size declared_size) {
  // A normalized corner or center plus a normalized size reaches at most this value.
  constexpr float max_normalized_edge = 2;
  bool has_fraction = false;
  for (const Box& box : boxes) {
    for (const float edge : {box.left, box.top, box.right, box.bottom}) {
      if (edge > max_normalized_edge) return false;
      has_fraction = has_fraction || (edge > 0 && edge != std::floor(edge));
    }
  }
  const int longer_side = std::max(declared_size.width, declared_size.height);
  return has_fraction && (longer_side <= 0 || static_cast<float>(longer_side) > max_normalized_edge);
}

void BoxSanitizer::sanitize_boxes(std::vector<Box>& boxes, float width, float height,
                                  std::string_view location) {
  for (Box& box : boxes) {
    const bool is_clipped_x = clip_interval(box.left, box.right, width);
    const bool is_clipped_y = clip_interval(box.top, box.bottom, height);
    if ((is_clipped_x || is_clipped_y) && !is_empty(box)) clipped_boxes_.add(location);
  }
  dropped_boxes_.add(location, std::erase_if(boxes, is_empty));
}

std::vector<std::string> BoxSanitizer::get_warnings() const {
  std::vector<std::string> warnings;
  dropped_boxes_.append_warning(warnings, "box has no area inside its image, and is dropped",
                                "boxes have no area inside their images, and are dropped");
  clipped_boxes_.append_warning(warnings, "box extends beyond its image, and is clipped",
                                "boxes extend beyond their images, and are clipped");
  return warnings;
}

}  // namespace headrace
