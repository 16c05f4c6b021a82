#include "data/sources/segmentation/shapes.hpp"

#include <cmath>
#include <ranges>

#include "core/error.hpp"
#include "image/codecs/orientation.hpp"

namespace headrace {
namespace {

constexpr size_t max_crossing_count = size_t{1} << 24;

struct Point {
  int x = 0;
  int y = 0;
};

// A mask whose lines are its rows, or its columns for COCO's shapes.
struct Canvas {
  // Sets the labels in [begin, end) of one line, as far as they are inside the mask.
  void fill_span(int64_t line, int64_t begin, int64_t end) const {
    begin = std::max<int64_t>(begin, 0);
    end = std::min<int64_t>(end, line_length);
    if (line >= 0 && line < line_count && begin < end)
      std::fill_n(labels + line * line_length + begin, end - begin, label);
  }

  uint16_t* labels = nullptr;
  int line_count = 0;
  int line_length = 0;
  uint16_t label = 0;
};

// The line, and the position on it, at which an edge of a polygon crosses it.
using Crossings = std::vector<std::pair<int, float>>;

// Calls `add_edge(start, end, crossings)` for each edge, and `fill_span(line, begin, end)` for each interior
// span.
template <class EdgeFunction, class SpanFunction>
void scan_polygon(std::span<const int32_t> values, const EdgeFunction& add_edge,
                  const SpanFunction& fill_span) {
  Crossings crossings;
  for (size_t i = 0; i < values.size(); i += 2) {
    const size_t next = (i + 2) % values.size();
    add_edge(Point{values[i], values[i + 1]}, Point{values[next], values[next + 1]}, crossings);
    if (crossings.size() > max_crossing_count)
      fail_input("the edges of a polygon cross over {} pixel rows or columns; simplify it",
                 max_crossing_count);
  }
  std::ranges::sort(crossings);
  for (size_t i = 0; i + 1 < crossings.size(); ++i) {
    if (crossings[i].first != crossings[i + 1].first) continue;
    fill_span(crossings[i].first, crossings[i].second, crossings[i + 1].second);
    ++i;
  }
}

// Adds the row at which the edge crosses the center of each pixel column. The edge consists of one grid cell
// per step along its longer axis, and the rounding of those cells must match pycocotools'.
void add_coco_edge(Point start, Point end, const Canvas& canvas, Crossings& crossings) {
  const int width = std::abs(end.x - start.x);
  const int height = std::abs(end.y - start.y);
  if (width == 0) return;
  const bool is_flat = width >= height;
  if (is_flat ? start.x > end.x : start.y > end.y) std::swap(start, end);
  const double slope =
      is_flat ? static_cast<double>(end.y - start.y) / width : static_cast<double>(end.x - start.x) / height;
  const auto get_minor_coordinate = [&](int step) {
    const double offset = slope * step;
    // NOLINTNEXTLINE(bugprone-incorrect-roundings): COCO's masks are defined by this rounding.
    return static_cast<int>((is_flat ? start.y : start.x) + offset + 0.5);
  };
  // A column's center lies between the grid cells `boundary` and `boundary + 1`.
  const int first_column = (std::max(std::min(start.x, end.x), 0) + coco_scale / 2) / coco_scale;
  for (int column = first_column; column < canvas.line_count; ++column) {
    const int boundary = coco_scale * column + coco_scale / 2;
    if (boundary >= std::max(start.x, end.x)) break;
    int cell_y = 0;
    if (is_flat) {
      cell_y =
          std::min(get_minor_coordinate(boundary - start.x), get_minor_coordinate(boundary - start.x + 1));
    } else {
      const auto steps = std::views::iota(0, height);
      const auto is_before_boundary = [&](int step) {
        return (get_minor_coordinate(step) <= boundary) == (slope > 0);
      };
      cell_y = start.y +
               static_cast<int>(std::ranges::partition_point(steps, is_before_boundary) - steps.begin()) - 1;
    }
    crossings.emplace_back(
        column, std::ceil(std::clamp<double>((cell_y + 0.5) / coco_scale - 0.5, 0, canvas.line_length)));
  }
}

void draw_coco_polygon(std::span<const int32_t> values, const Canvas& canvas) {
  scan_polygon(
      values,
      [&](Point start, Point end, Crossings& crossings) { add_coco_edge(start, end, canvas, crossings); },
      [&](int column, float top, float bottom) {
        canvas.fill_span(column, static_cast<int64_t>(top), static_cast<int64_t>(bottom));
      });
}

void draw_run_lengths(std::span<const int32_t> values, const Canvas& canvas) {
  if (values[0] != canvas.line_length || values[1] != canvas.line_count) {
    fail_input("a run-length encoded mask has {}x{} pixels and its image {}x{}; both must have the same size",
               values[1], values[0], canvas.line_count, canvas.line_length);
  }
  uint16_t* output = canvas.labels;
  for (size_t i = 2; i < values.size(); output += values[i++]) {
    if (i % 2 == 1) std::fill_n(output, values[i], canvas.label);
  }
}

void draw_polygon(std::span<const int32_t> values, const Canvas& canvas) {
  int bottom = INT32_MIN;
  for (size_t i = 1; i < values.size(); i += 2) bottom = std::max(bottom, values[i]);
  const auto add_edge = [&](Point start, Point end, Crossings& crossings) {
    if (start.y == end.y)
      return canvas.fill_span(start.y, std::min(start.x, end.x), std::max(start.x, end.x) + 1);
    const float slope = static_cast<float>(end.x - start.x) / static_cast<float>(end.y - start.y);
    const int last_row = std::max(start.y, end.y);
    for (int y = std::max(std::min(start.y, end.y), 0); y <= std::min(last_row, canvas.line_count - 1); ++y) {
      // The lower end of an edge counts twice, so it is drawn without ending a span.
      crossings.insert(crossings.end(), y == last_row && y < bottom ? 2 : 1,
                       {y, static_cast<float>(y - start.y) * slope + start.x});
    }
  };
  scan_polygon(values, add_edge, [&](int y, float left, float right) {
    canvas.fill_span(y, static_cast<int64_t>(std::floor(left + 0.5)),
                     static_cast<int64_t>(std::ceil(right - 0.5)) + 1);
  });
}

void draw_ellipse(std::span<const int32_t> bounds, const Canvas& canvas) {
  const double center_x = (bounds[0] + bounds[2]) / 2.0;
  const double center_y = (bounds[1] + bounds[3]) / 2.0;
  for (int y = std::max(bounds[1], 0); y <= std::min(bounds[3], canvas.line_count - 1); ++y) {
    const double sine = (y - center_y) / (bounds[3] - center_y + 0.5);
    const double half_width = (bounds[2] - center_x + 0.5) * std::sqrt(1 - sine * sine);
    canvas.fill_span(y, static_cast<int64_t>(std::ceil(center_x - half_width)),
                     static_cast<int64_t>(std::floor(center_x + half_width)) + 1);
  }
}

}  // namespace

void ShapeTable::add_shape(ShapeKind kind, std::span<const double> coordinates) {
  const auto is_valid = [](double coordinate) { return std::abs(coordinate) <= max_shape_coordinate; };
  if (coordinates.size() % 2 != 0 || !std::ranges::all_of(coordinates, is_valid))
    fail_input("this shape is not pairs of numbers up to {}; write x and y of each point in pixels",
               max_shape_coordinate);
  shapes.push_back({kind, 0, static_cast<uint32_t>(coordinates.size()), values.size()});
  for (const double coordinate : coordinates) {
    const double scaled_coordinate =
        kind == ShapeKind::coco_polygon ? coco_scale * coordinate + 0.5 : coordinate;
    values.push_back(static_cast<int32_t>(scaled_coordinate));
  }
}

void ShapeTable::add_run_lengths(Size size, std::span<const int64_t> lengths) {
  int64_t remaining_count = size.get_area() <= max_image_pixel_count ? size.get_area() : -1;
  for (const int64_t length : lengths)
    remaining_count = length < 0 || length > remaining_count ? -1 : remaining_count - length;
  if (remaining_count != 0 || size.get_area() == 0) {
    fail_input("the `counts` of this mask do not add up to its `size` of [{}, {}]; export the labels again",
               size.height, size.width);
  }
  shapes.push_back({ShapeKind::run_lengths, 0, static_cast<uint32_t>(2 + lengths.size()), values.size()});
  values.insert(values.end(), {size.height, size.width});
  values.insert(values.end(), lengths.begin(), lengths.end());
}

// Each number is signed, and is written in groups of 5 bits from the lowest, with 0x20 marking that another
// group follows and 48 added. From the fourth on, a number is the difference from the last but one.
std::vector<int64_t> decode_run_lengths(std::string_view text) {
  constexpr int max_bit_count = 35;
  std::vector<int64_t> lengths;
  int64_t number = 0;
  int bit_count = 0;
  for (const char character : text) {
    const int group = character - '0';
    if (group < 0 || group > 0x3f || bit_count == max_bit_count)
      fail_input("the `counts` of this mask are not in COCO's compressed format; export the labels again");
    number |= int64_t{group & 0x1f} << bit_count;
    bit_count += 5;
    if ((group & 0x20) != 0) continue;
    if ((group & 0x10) != 0) number -= int64_t{1} << bit_count;
    if (lengths.size() > 2) number += lengths[lengths.size() - 2];
    lengths.push_back(std::clamp<int64_t>(number, -1, max_image_pixel_count + 1));
    number = 0;
    bit_count = 0;
  }
  return lengths;
}

ImageView rasterize_shapes(std::span<const Shape> shapes, const ShapeTable& table, Size size,
                           Buffer& buffer) {
  thread_local Buffer column_buffer;
  const Orientation orientation{.is_transposed =
                                    !shapes.empty() && (shapes[0].kind == ShapeKind::coco_polygon ||
                                                        shapes[0].kind == ShapeKind::run_lengths)};
  const Size canvas_size = orientation.transform_size(size);
  Canvas canvas{(orientation.is_transposed ? column_buffer : buffer).reserve<uint16_t>(size.get_area()),
                canvas_size.height, canvas_size.width};
  std::fill_n(canvas.labels, size.get_area(), 0);
  for (const Shape& shape : shapes) {
    constexpr std::array draw_functions{draw_coco_polygon, draw_run_lengths, draw_polygon, draw_ellipse};
    canvas.label = shape.label;
    draw_functions[static_cast<int>(shape.kind)](table.get_values(shape), canvas);
  }
  const ImageView labels{reinterpret_cast<const uint8_t*>(canvas.labels), ptrdiff_t{2} * canvas_size.width, 2,
                         Rect::from_size(canvas_size)};
  return orientation.is_transposed
             ? orientation.copy_oriented(labels, Rect::from_size(size), canvas_size, buffer)
             : labels;
}

}  // namespace headrace
