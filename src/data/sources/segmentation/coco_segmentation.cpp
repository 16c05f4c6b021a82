#include "data/sources/segmentation/coco_segmentation.hpp"

#include <cmath>

#include "core/error.hpp"
#include "core/text/line_reader.hpp"

namespace headrace {

void CocoSegmentationReader::add_key(std::string_view key) {
  member_ = key == "size" ? Member::size : key == "counts" ? Member::counts : Member::other;
}

void CocoSegmentationReader::add_value(std::string_view text, bool is_quoted) {
  if (member_ == Member::none) {
    coordinates_.push_back(parse_number(text).value_or(NAN));
  } else if (member_ == Member::counts && is_quoted) {
    compressed_lengths_ = text;
  } else if (member_ != Member::other) {
    (member_ == Member::size ? size_ : run_lengths_)
        .push_back(std::min(parse_integer(text).value_or(-1), max_image_pixel_count + 1));
  }
}

void CocoSegmentationReader::end_array() {
  if (coordinates_.size() > (polygon_ends_.empty() ? 0 : polygon_ends_.back()))
    polygon_ends_.push_back(coordinates_.size());
}

void CocoSegmentationReader::store_shapes(ShapeTable& table) const {
  if (member_ != Member::none) {
    if (size_.size() != 2 || std::ranges::min(size_) <= 0)
      fail_input("the `size` of this mask is not two integers; write [height, width]");
    table.add_run_lengths(
        {static_cast<int>(size_[1]), static_cast<int>(size_[0])},
        compressed_lengths_.empty() ? run_lengths_ : decode_run_lengths(compressed_lengths_));
    return;
  }
  if (polygon_ends_.empty())
    fail_input(
        "this annotation has no `segmentation`, so its pixels are unknown; export polygons or masks, or "
        "remove it");
  // Each of these pairs would be an empty polygon.
  if (polygon_ends_.size() > 1 && coordinates_.size() == 2 * polygon_ends_.size())
    fail_input("this `segmentation` is a list of points; write [[x1, y1, x2, y2, ...]]");
  for (size_t begin = 0; const size_t end : polygon_ends_) {
    table.add_shape(ShapeKind::coco_polygon, std::span(coordinates_).subspan(begin, end - begin));
    begin = end;
  }
}

void CocoSegmentationReader::clear() {
  member_ = Member::none;
  coordinates_.clear();
  polygon_ends_.clear();
  size_.clear();
  run_lengths_.clear();
  compressed_lengths_.clear();
}

}  // namespace headrace
