#include "data/loader/loader.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "bindings.hpp"
#include "data/loader/on_demand_loader.hpp"

namespace headrace::python {
namespace {

using namespace nb::literals;
using CursorPair = std::pair<int64_t, int64_t>;

constexpr std::chrono::milliseconds signal_poll_interval{50};

nb::dlpack::dtype to_dlpack(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  const Code code = dtype == DType::uint8      ? Code::UInt
                    : dtype == DType::int64    ? Code::Int
                    : dtype == DType::bfloat16 ? Code::Bfloat
                                               : Code::Float;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * get_element_size(dtype)), 1};
}

std::pair<int, int> get_dlpack_device(const Array& array) {
  return {array.device.is_cuda() ? nb::device::cuda::value : nb::device::cpu::value,
          std::max(array.device.index, 0)};
}

// The returned view keeps the Python object of `array`, and therefore its memory, alive.
template <class Framework>
nb::object make_ndarray_view(const Array& array, nb::dlpack::dtype dtype) {
  const std::vector<size_t> shape(array.shape.begin(), array.shape.end());
  const auto [device_type, device_index] = get_dlpack_device(array);
  return nb::ndarray<Framework>(array.data, shape.size(), shape.data(), nb::find(array), nullptr, dtype,
                                device_type, device_index)
      .cast(nb::rv_policy::reference);
}

// All writes to the array have completed, so the consumer's stream needs no synchronization.
nb::object export_dlpack(const Array& array, std::optional<int64_t> /*stream*/, const nb::kwargs& options) {
  return make_ndarray_view<nb::array_api>(array, to_dlpack(array.dtype)).attr("__dlpack__")(**options);
}

// NumPy has no bfloat16, so such arrays are exported as uint16.
nb::object export_numpy(const Array& array) {
  return make_ndarray_view<nb::numpy>(
      array, array.dtype == DType::bfloat16 ? nb::dtype<uint16_t>() : to_dlpack(array.dtype));
}

template <class TryGetBatch>
Batch wait_for_batch(TryGetBatch try_get_batch) {
  GilRelease gil_release;
  for (;;) {
    if (auto batch = try_get_batch(signal_poll_interval)) return *std::move(batch);
    gil_release.check_signals();
  }
}

std::vector<TransformList> parse_views(const std::string& views_json) {
  return make_views(parse_yaml(views_json, ""), "transforms");
}

CursorPair to_cursor_pair(Cursor cursor) { return {cursor.epoch, cursor.position}; }

nb::list get_skipped_samples(const Loader& loader) {
  nb::list skipped_samples;
  for (const auto& [index, reason] : loader.get_skipped_samples())
    skipped_samples.append(nb::make_tuple(index, to_str(reason)));
  return skipped_samples;
}

void bind_options(nb::module_& module) {
  nb::enum_<DType>(module, "DType")
      .value("float32", DType::float32)
      .value("float16", DType::float16)
      .value("bfloat16", DType::bfloat16)
      .value("uint8", DType::uint8);
  nb::enum_<Layout>(module, "Layout").value("nchw", Layout::nchw).value("nhwc", Layout::nhwc);
  nb::enum_<OnError>(module, "OnError").value("raise_error", OnError::raise).value("skip", OnError::skip);

  nb::class_<SamplerOptions>(module, "SamplerOptions")
      .def_rw("batch_size", &SamplerOptions::batch_size)
      .def_rw("shuffle", &SamplerOptions::shuffle)
      .def_rw("drop_last", &SamplerOptions::drop_last)
      .def_rw("seed", &SamplerOptions::seed)
      .def_rw("rank", &SamplerOptions::rank)
      .def_rw("world_size", &SamplerOptions::world_size)
      .def_rw("draw_count", &SamplerOptions::draw_count)
      .def_rw("group_by_width", &SamplerOptions::group_by_width)
      .def("set_weights",
           [](SamplerOptions& self, const nb::ndarray<const double, nb::c_contig, nb::device::cpu>& weights) {
             self.weights.assign(weights.data(), weights.data() + weights.size());
           });
  nb::class_<LoaderOptions>(module, "LoaderOptions")
      .def(nb::init())
      .def_rw("sampler", &LoaderOptions::sampler)
      .def_rw("thread_count", &LoaderOptions::thread_count)
      .def_rw("prefetch_depth", &LoaderOptions::prefetch_depth)
      .def_rw("cache_bytes", &LoaderOptions::cache_bytes)
      .def_rw("dtype", &LoaderOptions::dtype)
      .def_rw("layout", &LoaderOptions::layout)
      .def_rw("on_error", &LoaderOptions::on_error)
      .def_rw("max_skipped_fraction", &LoaderOptions::max_skipped_fraction)
      .def_rw("use_reduced_decode", &LoaderOptions::use_reduced_decode)
      .def_rw("returns_attachments", &LoaderOptions::returns_attachments)
      .def_rw("ignore_index", &LoaderOptions::ignore_index)
      .def_rw("one_hot_class_count", &LoaderOptions::one_hot_class_count)
      .def_rw("gpu_decode_fraction", &LoaderOptions::gpu_decode_fraction)
      .def_rw("device_cache_bytes", &LoaderOptions::device_cache_bytes)
      .def("set_device", [](LoaderOptions& self, int device_index) { self.device.index = device_index; });
}

void bind_on_demand_loader(nb::module_& module) {
  using PendingBatch = OnDemandLoader::PendingBatch;
  nb::class_<PendingBatch>(module, "PendingBatch").def("get_batch", [](PendingBatch& self) {
    return wait_for_batch([&](auto timeout) { return self.try_get_batch(timeout); });
  });
  nb::class_<OnDemandLoader>(module, "OnDemandLoader")
      .def(
          "__init__",
          [](OnDemandLoader* self, const SourceHandle& source, const std::string& views_json,
             const LoaderOptions& options) {
            new (self) OnDemandLoader(source.source, parse_views(views_json), options);
          },
          "source"_a, "views"_a, "options"_a)
      .def("submit_batch", &OnDemandLoader::submit_batch, "indices"_a, "key"_a, nb::keep_alive<0, 1>());
}

}  // namespace

void bind_loader(nb::module_& module) {
  bind_options(module);
  bind_on_demand_loader(module);

  nb::class_<Array>(module, "Array")
      .def("__dlpack__", export_dlpack, "stream"_a = nb::none(), "options"_a)
      .def("__dlpack_device__", get_dlpack_device)
      .def("numpy", export_numpy)
      .def_prop_ro("is_on_host", [](const Array& self) { return !self.device.is_cuda(); });

  // Array handles are copied, so that a reference to one field does not prevent recycling the rest of the
  // batch.
  nb::class_<Batch>(module, "Batch")
      .def_ro("views", &Batch::views, nb::rv_policy::copy)
      .def_ro("indices", &Batch::indices, nb::rv_policy::copy)
      .def_prop_ro("labels", [](const Batch& self) { return self.targets.labels; })
      .def_prop_ro("vectors", [](const Batch& self) { return self.targets.vectors; })
      .def_prop_ro("masks", [](const Batch& self) { return self.targets.masks; })
      .def("get_boxes", [](const Batch& self) { return make_box_columns(self.targets.boxes, false); })
      .def_prop_ro("texts", [](const Batch& self) -> const auto& { return self.targets.texts; })
      .def_ro("widths", &Batch::widths, nb::rv_policy::copy)
      .def_prop_ro("has_widths", [](const Batch& self) { return static_cast<bool>(self.widths); })
      .def_prop_ro("next_cursor", [](const Batch& self) { return to_cursor_pair(self.slice.next); });

  nb::class_<Loader>(module, "Loader")
      .def(
          "__init__",
          [](Loader* self, const SourceHandle& source, const std::string& views_json,
             const LoaderOptions& options) {
            new (self) Loader(source.source, parse_views(views_json), options);
          },
          "source"_a, "views"_a, "options"_a)
      .def(
          "get_batch",
          [](Loader& self, CursorPair cursor) {
            return wait_for_batch(
                [&](auto timeout) { return self.try_get_batch({cursor.first, cursor.second}, timeout); });
          },
          "cursor"_a)
      .def("count_remaining_steps",
           [](const Loader& self, int64_t position) {
             return self.get_sampler().count_remaining_steps(position);
           })
      .def("is_bucketed", [](const Loader& self) { return self.get_sampler().is_bucketed(); })
      .def("get_next_cursor",
           [](const Loader& self, CursorPair cursor) {
             return to_cursor_pair(self.get_sampler().get_batch_slice({cursor.first, cursor.second}).next);
           })
      .def(
          "explain",
          [](const Loader& self, CursorPair cursor) { return self.explain({cursor.first, cursor.second}); },
          nb::call_guard<GilRelease>())
      .def("get_skipped_samples", get_skipped_samples)
      .def("get_cached_bytes", &Loader::get_cached_bytes);
}

}  // namespace headrace::python
