#pragma once

#include "image/annotation.hpp"
#include "image/plan/plan.hpp"

// These functions map output pixels to input pixels. They are constexpr, so they also run in CUDA kernels.

namespace headrace {

constexpr bool is_nearest(Interpolation interpolation) {
  return interpolation == Interpolation::nearest || interpolation == Interpolation::nearest_exact;
}

/// Returns the position of output `index` in the resized image, before the second crop and the flip.
constexpr int get_resized_index(const ResampleAxis& axis, int index) {
  return axis.offset + (axis.is_flipped ? axis.length - 1 - index : index);
}

/// Returns the input pixel nearest to output `index`. `Interpolation::nearest` rounds down instead, as in
/// PyTorch.
constexpr int get_nearest_index(const ResampleAxis& axis, Interpolation interpolation, int index) {
  const int resized_position = get_resized_index(axis, index);
  if (axis.extent == axis.resized_extent) return axis.start + resized_position;
  const float scale = static_cast<float>(axis.extent) / static_cast<float>(axis.resized_extent);
  const float source_position =
      (static_cast<float>(resized_position) + (interpolation == Interpolation::nearest ? 0.F : 0.5F)) * scale;
  return axis.start + std::min(static_cast<int>(source_position), axis.extent - 1);
}

/// The input pixels [first, first + count) that contribute to one output pixel.
struct FilterTaps {
  int first = 0;
  int count = 1;
  float distance = 0;  ///< The offset of the first tap from the filter's center, in filter units.
  float step = 1;      ///< The spacing of the taps, in filter units.
};

constexpr FilterTaps compute_taps(const Resample& stage, const ResampleAxis& axis, int index) {
  if (is_nearest(stage.interpolation) || axis.extent == axis.resized_extent)
    return {get_nearest_index(axis, stage.interpolation, index)};
  const float scale = static_cast<float>(axis.extent) / static_cast<float>(axis.resized_extent);
  const float filter_scale = stage.antialias ? std::max(scale, 1.F) : 1.F;
  const float support = stage.interpolation == Interpolation::bicubic ? 2 * filter_scale : filter_scale;
  const float center = scale * (static_cast<float>(get_resized_index(axis, index)) + 0.5F);
  const float rounding_center = center + 0.5F;
  const int first = std::clamp(static_cast<int>(rounding_center - support), 0, axis.extent - 1);
  const int end = std::clamp(static_cast<int>(rounding_center + support), first + 1, axis.extent);
  const float step = 1 / filter_scale;
  return {axis.start + first, end - first, (static_cast<float>(first) + 0.5F - center) * step, step};
}

/// Evaluates Keys' cubic convolution kernel, whose derivative at distance 1 is `slope`.
constexpr float evaluate_cubic(float distance, float slope) {
  const float d = distance < 0 ? -distance : distance;
  if (d < 1) return ((slope + 2) * d - (slope + 3)) * d * d + 1;
  return d < 2 ? (((d - 5) * d + 8) * d - 4) * slope : 0;
}

/// Returns the unnormalized weight of the tap at `tap_index`.
constexpr float compute_tap_weight(const Resample& stage, const FilterTaps& taps, int tap_index) {
  if (taps.count == 1) return 1;
  const float distance = taps.distance + static_cast<float>(tap_index) * taps.step;
  if (stage.interpolation == Interpolation::bilinear)
    return std::max(0.F, 1 - (distance < 0 ? -distance : distance));
  if (stage.antialias) return evaluate_cubic(distance, -0.5F);
  // Without antialiasing, PyTorch uses a sharper cubic and replicates the edge pixel for out-of-range taps.
  const float outward_direction = tap_index == 0 ? -1.F : tap_index == taps.count - 1 ? 1.F : 0.F;
  const float border_weight = evaluate_cubic(distance + outward_direction, -0.75F) +
                              evaluate_cubic(distance + 2 * outward_direction, -0.75F);
  return evaluate_cubic(distance, -0.75F) + (outward_direction != 0 ? border_weight : 0);
}

/// Maps `index` into [0, length) according to `padding_mode`. Returns -1 if the pixel takes the fill value.
constexpr int get_padded_index(int index, int length, PaddingMode padding_mode) {
  if (index >= 0 && index < length) return index;
  if (padding_mode == PaddingMode::constant) return -1;
  if (padding_mode == PaddingMode::edge || length == 1) return index < 0 ? 0 : length - 1;
  const int period = padding_mode == PaddingMode::reflect ? 2 * length - 2 : 2 * length;
  const int phase = (index % period + period) % period;
  return phase < length ? phase : period - phase - (padding_mode == PaddingMode::reflect ? 0 : 1);
}

/// Returns the input column for output column `x`, or -1 if it takes the fill value.
constexpr int get_source_column(const CropPadFlip& stage, Size input_size, int x) {
  return get_padded_index(stage.window.x + (stage.flip_x ? stage.window.width - 1 - x : x), input_size.width,
                          stage.padding_mode);
}

constexpr int get_source_row(const CropPadFlip& stage, Size input_size, int y) {
  return get_padded_index(stage.window.y + (stage.flip_y ? stage.window.height - 1 - y : y),
                          input_size.height, stage.padding_mode);
}

}  // namespace headrace
