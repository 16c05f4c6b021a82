// Binds the results of a batch that headrace/_structured_targets.py needs.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <deque>

#include "bindings.hpp"
#include "core/error.hpp"
#include "data/loader/batch.hpp"
#include "image/cpu/masks.hpp"

namespace headrace::python {
namespace {

using namespace nb::literals;
// Planes [C, H, W, B] of pixels with B bytes each.
template <class Byte>
using PlaneArray = nb::ndarray<Byte, nb::ndim<4>, nb::c_contig, nb::device::cpu>;

std::vector<int64_t> get_attachment_ids(const Batch& batch, size_t slot) {
  std::vector<int64_t> ids;
  for (const auto& id : batch.attachments.at(slot).geometry.attachments) ids.push_back(*id);
  return ids;
}

// Returns rows of x, y and visibility.
nb::object get_keypoints(const Batch& batch, size_t slot) {
  const std::vector<Keypoint>& keypoints = batch.attachments.at(slot).geometry.keypoints;
  std::vector<float> values;
  // NumPy rejects a null data pointer, even for an empty array.
  values.reserve(3 * keypoints.size() + 1);
  for (const auto& [x, y, is_visible] : keypoints)
    values.insert(values.end(), {x, y, is_visible ? 1.F : 0.F});
  return nb::ndarray<nb::numpy, float>(values.data(), {keypoints.size(), 3}).cast(nb::rv_policy::copy);
}

// Skips the same boxes as `get_boxes`.
std::vector<int32_t> get_source_rows(const Batch& batch, size_t slot) {
  std::vector<int32_t> rows;
  for (const Box& box : batch.targets.boxes.at(slot)) {
    if (!box.is_crowd) rows.push_back(box.source_row);
  }
  return rows;
}

std::pair<int, int> get_original_shape(const Batch& batch, size_t slot) {
  const Size size = batch.view_transforms.at(slot).original_size;
  return {size.height, size.width};
}

std::pair<int, int> get_view_shape(const Batch& batch, size_t slot) {
  const Size size = batch.attachments.at(slot).plans.back()->size;
  return {size.height, size.width};
}

void transform_planes(const Batch& batch, size_t slot, const PlaneArray<const uint8_t>& planes,
                      uint8_t fill_byte, const PlaneArray<uint8_t>& output) {
  const auto& plans = batch.attachments.at(slot).plans;
  const auto pixel_bytes = static_cast<int>(planes.shape(3));
  const Size size = batch.view_transforms.at(slot).original_size;
  if (size.get_area() * pixel_bytes > INT32_MAX)
    fail_input("a map has {}x{} values of {} bytes; use a narrower dtype", size.width, size.height,
               pixel_bytes);
  const GilRelease gil_release;
  thread_local std::deque<cpu::MaskTransformer> transformers;
  if (transformers.size() < plans.size()) transformers.resize(plans.size());
  uint8_t* destination = output.data();
  for (size_t plane_index = 0; plane_index < planes.shape(0); ++plane_index) {
    ImageView plane{planes.data() + plane_index * size.get_area() * pixel_bytes,
                    ptrdiff_t{size.width} * pixel_bytes, pixel_bytes, Rect::from_size(size)};
    for (size_t i = 0; i < plans.size(); ++i) {
      if (i > 0 && plans[i]->source_size != plane.region.size())
        fail_input(
            "a transform function changed the image size, which the target's maps cannot follow; keep the "
            "size");
      plane = transformers[i].transform_mask(*plans[i], plane, fill_byte);
    }
    for (int y = 0; y < plane.region.height; ++y)
      destination = std::copy_n(plane.at(0, y), plane.get_row_bytes(), destination);
  }
}

}  // namespace

void bind_attachments(nb::module_& module) {
  module.def("get_attachment_ids", get_attachment_ids, "batch"_a, "slot"_a);
  module.def("get_keypoints", get_keypoints, "batch"_a, "slot"_a);
  module.def("get_source_rows", get_source_rows, "batch"_a, "slot"_a);
  module.def("get_original_shape", get_original_shape, "batch"_a, "slot"_a);
  module.def("get_view_shape", get_view_shape, "batch"_a, "slot"_a);
  module.def("transform_planes", transform_planes, "batch"_a, "slot"_a, "planes"_a, "fill_byte"_a,
             "output"_a.noconvert());
}

}  // namespace headrace::python
