#include "image/cpu/filter_taps.hpp"

#include "image/cpu/planar_image.hpp"
#include "image/plan/index_mapping.hpp"

namespace headrace::cpu {
namespace {

constexpr size_t floats_per_filter_taps = sizeof(FilterTaps) / sizeof(float);

// Returns the number of floats that `build_table` needs in `memory`.
size_t get_required_float_count(const Resample& stage, const ResampleAxis& axis) {
  const size_t max_tap_count =
      (stage.interpolation == Interpolation::bicubic ? 4 : 2) * (axis.extent / axis.resized_extent + 1) + 2;
  return round_up_to_vector(axis.length) * (floats_per_filter_taps + 1 + max_tap_count);
}

template <bool IsBilinearResize>
[[gnu::flatten]] TapTable build_table(const Resample& stage, const ResampleAxis& axis, float* memory) {
  // Local copies let the compiler assume that the stores below do not alias them.
  Resample local_stage = stage;
  const ResampleAxis local_axis = axis;
  if constexpr (IsBilinearResize) {
    // These facts let the compiler move the branches and divisions of `compute_taps` out of the loop.
    local_stage.interpolation = Interpolation::bilinear;
    if (local_axis.extent == local_axis.resized_extent) __builtin_unreachable();
  }
  const ptrdiff_t padded_length = round_up_to_vector(axis.length);
  auto* output_taps = reinterpret_cast<FilterTaps*>(memory);
  auto* first_inputs = reinterpret_cast<int*>(memory + padded_length * floats_per_filter_taps);
  float* weights = memory + padded_length * (floats_per_filter_taps + 1);

  TapTable table{.output_count = axis.length,
                 .begin = axis.start + axis.extent,
                 .first_inputs = first_inputs,
                 .weights = weights};
  for (int i = 0; i < local_axis.length; ++i) {
    const FilterTaps taps = output_taps[i] = compute_taps(local_stage, local_axis, i);
    table.tap_count = std::max(table.tap_count, taps.count);
    table.begin = std::min(table.begin, taps.first);
    table.end = std::max(table.end, taps.first + taps.count);
  }
  std::fill_n(weights, padded_length * table.tap_count, 0.F);
  for (int i = 0; i < padded_length; ++i) {
    const FilterTaps taps = output_taps[std::min(i, local_axis.length - 1)];
    const int start = std::min(taps.first, table.end - table.tap_count);
    first_inputs[i] = start - table.begin;
    float* output_weights = weights + static_cast<ptrdiff_t>(i) * table.tap_count + (taps.first - start);
    float sum = 0;
    for (int k = 0; k < taps.count; ++k) sum += output_weights[k] = compute_tap_weight(local_stage, taps, k);
    const float scale = 1 / sum;
    for (int k = 0; k < taps.count; ++k) output_weights[k] *= scale;
  }
  return table;
}

}  // namespace

std::array<TapTable, 2> TapTable::build_tables(const Resample& stage, Buffer& buffer) {
  const auto build_axis_table = [&](const ResampleAxis& axis, float* memory) {
    return stage.interpolation == Interpolation::bilinear && axis.extent != axis.resized_extent
               ? build_table<true>(stage, axis, memory)
               : build_table<false>(stage, axis, memory);
  };
  const size_t x_float_count = get_required_float_count(stage, stage.x);
  auto* memory = buffer.reserve<float>(x_float_count + get_required_float_count(stage, stage.y));
  return {build_axis_table(stage.x, memory), build_axis_table(stage.y, memory + x_float_count)};
}

}  // namespace headrace::cpu
