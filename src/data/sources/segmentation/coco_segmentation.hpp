#pragma once

#include <string>

#include "data/sources/segmentation/shapes.hpp"

namespace headrace {

/// Collects the JSON events of one COCO annotation's `segmentation`: polygons, or a run-length encoded mask.
class CocoSegmentationReader {
 public:
  void add_key(std::string_view key);
  void add_value(std::string_view text, bool is_quoted);
  void end_array();
  /// Appends the shapes to `table`. Throws InputError without a location.
  void store_shapes(ShapeTable& table) const;
  void clear();

 private:
  enum class Member { none, size, counts, other };

  Member member_ = Member::none;
  std::vector<double> coordinates_;
  std::vector<size_t> polygon_ends_;  // Indices into `coordinates_`.
  std::vector<int64_t> size_;
  std::vector<int64_t> run_lengths_;
  std::string compressed_lengths_;
};

}  // namespace headrace
