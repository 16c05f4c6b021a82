#include <nanobind/ndarray.h>

#include "bindings.hpp"

namespace headrace::python {

nb::tuple make_box_columns(std::span<const std::vector<Box>> boxes_by_sample, bool include_crowds) {
  std::vector<float> coordinates;
  std::vector<int64_t> labels;
  std::vector<uint8_t> crowd_flags;
  nb::list box_counts;
  for (const std::vector<Box>& boxes : boxes_by_sample) {
    const size_t first_box_index = labels.size();
    for (const Box& box : boxes) {
      if (box.is_crowd && !include_crowds) continue;
      coordinates.insert(coordinates.end(), {box.left, box.top, box.right, box.bottom});
      labels.push_back(box.label);
      crowd_flags.push_back(box.is_crowd ? 1 : 0);
    }
    box_counts.append(labels.size() - first_box_index);
  }
  const size_t total_box_count = labels.size();
  // NumPy rejects a null data pointer, even for an empty array.
  coordinates.reserve(1);
  labels.reserve(1);
  crowd_flags.reserve(1);
  return nb::make_tuple(
      nb::ndarray<nb::numpy, float>(coordinates.data(), {total_box_count, 4}).cast(nb::rv_policy::copy),
      nb::ndarray<nb::numpy, int64_t>(labels.data(), {total_box_count}).cast(nb::rv_policy::copy),
      nb::ndarray<nb::numpy, uint8_t>(crowd_flags.data(), {total_box_count}).cast(nb::rv_policy::copy),
      box_counts);
}

}  // namespace headrace::python
