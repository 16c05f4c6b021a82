#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "image/buffer.hpp"
#include "image/pixels.hpp"

// Stores and rasterizes the shapes that annotation tools export instead of masks.

namespace headrace {

/// pycocotools traces a polygon on a grid with this many cells per pixel.
constexpr int coco_scale = 5;

enum class ShapeKind : uint8_t {
  coco_polygon,  ///< x and y of each vertex, times `coco_scale`. It covers the same pixels as in pycocotools.
  run_lengths,   ///< The height, the width, and alternating lengths of background and foreground, by column.
  polygon,       ///< x and y of each vertex, in pixels. It includes its outline, as in Pillow.
  ellipse,       ///< The inclusive left, top, right and bottom of its bounding box.
};

/// The limit on the magnitude of a coordinate, in pixels.
constexpr double max_shape_coordinate = 1e8;

struct Shape {
  ShapeKind kind = ShapeKind::polygon;
  uint16_t label = 0;  ///< The class index, or `wide_ignore_label`.
  uint32_t value_count = 0;
  size_t value_offset = 0;  ///< The index of its first value in `ShapeTable::values`.
};

/// A list of shapes whose values are in one buffer. Its methods throw InputError without a location.
struct ShapeTable {
  /// Adds a polygon or an ellipse, whose `coordinates` are x and y in pixels.
  void add_shape(ShapeKind kind, std::span<const double> coordinates);
  /// Adds a run-length encoded mask, whose `lengths` must add up to the area of `size`.
  void add_run_lengths(Size size, std::span<const int64_t> lengths);
  std::span<const int32_t> get_values(const Shape& shape) const {
    return std::span(values).subspan(shape.value_offset, shape.value_count);
  }

  std::vector<Shape> shapes;
  std::vector<int32_t> values;
};

/// Decodes the string form of COCO's run lengths. Throws InputError without a location.
std::vector<int64_t> decode_run_lengths(std::string_view text);

/// Draws `shapes` in order on a background of 0, and returns a mask with two bytes per label. COCO's kinds
/// must not be mixed with the others. Throws InputError without a location.
ImageView rasterize_shapes(std::span<const Shape> shapes, const ShapeTable& table, Size size, Buffer& buffer);

}  // namespace headrace
