#pragma once

#include <cmath>

#include "image/array.hpp"
#include "image/plan/plan.hpp"

// Instantiates the pixel operations for scalar floats, for the host and for CUDA kernels.

#ifdef __CUDACC__
#define HEADRACE_HOST_DEVICE __host__ __device__ inline
#else
#define HEADRACE_HOST_DEVICE inline
#endif

namespace headrace::scalar {

using V = float;

HEADRACE_HOST_DEVICE V splat(float value) { return value; }
HEADRACE_HOST_DEVICE V Abs(V value) { return fabsf(value); }
HEADRACE_HOST_DEVICE V Min(V a, V b) { return fminf(a, b); }
HEADRACE_HOST_DEVICE V Max(V a, V b) { return fmaxf(a, b); }
HEADRACE_HOST_DEVICE V MulAdd(V a, V b, V c) { return a * b + c; }
HEADRACE_HOST_DEVICE V Floor(V value) { return floorf(value); }
HEADRACE_HOST_DEVICE V Round(V value) { return rintf(value); }
HEADRACE_HOST_DEVICE V IfThenElse(bool condition, V if_true, V if_false) {
  return condition ? if_true : if_false;
}

#include "image/plan/pixel_ops.inc"

/// Returns the unnormalized Gaussian weight of a blur tap.
HEADRACE_HOST_DEVICE float compute_gaussian_weight(int distance, float sigma) {
  return expf(-0.5F * static_cast<float>(distance * distance) / (sigma * sigma));
}

/// Builds the 256-entry histogram equalization table `lut` from the histogram of a channel's rounded and
/// clamped values.
HEADRACE_HOST_DEVICE void build_equalize_lut(const int* histogram, float* lut) {
  int count_below_max = 0;
  int total = 0;
  for (int intensity = 0; intensity < 256; total += histogram[intensity++]) {
    if (histogram[intensity] > 0) count_below_max = total;
  }
  const int step = count_below_max / 255;
  for (int intensity = 0, cumulative_count = 0; intensity < 256; cumulative_count += histogram[intensity++]) {
    lut[intensity] =
        static_cast<float>(step == 0 ? intensity : std::min((cumulative_count + step / 2) / step, 255));
  }
}

/// Returns the stage that converts intensities to the batch's value range, fused with `final_rescale`, the
/// plan's trailing Rescale stage if it has one.
HEADRACE_HOST_DEVICE Rescale make_output_rescale(DType dtype, Rescale final_rescale = {}) {
  if (dtype == DType::uint8) return final_rescale;
  for (int c = 0; c < max_channel_count; ++c) {
    final_rescale.scale[c] *= 1.F / 255;
    final_rescale.bias[c] *= 1.F / 255;
  }
  return final_rescale;
}

}  // namespace headrace::scalar

#undef HEADRACE_HOST_DEVICE
