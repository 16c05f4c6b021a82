#pragma once

// This header holds the bilinear upsampling of logits that the CPU and CUDA kernels share.

#include "nn/kernels/batch_norm_math.hpp"
#include "nn/kernels/segmentation_args.hpp"

namespace headrace {

/// Returns a pixel's coordinate in the logit grid. It is outside the grid for pixels in the image's margins.
HEADRACE_HOST_DEVICE double get_logit_coordinate(const AxisMapping& axis, int pixel) {
  return (pixel + 0.5) * axis.scale + axis.offset - 0.5;
}

/// The indices of the two logits that a pixel interpolates along one axis, and the interpolation weight.
template <class Real>
struct LerpIndices {
  HEADRACE_HOST_DEVICE LerpIndices(const AxisMapping& axis, int pixel) {
    const double coordinate = fmin(fmax(get_logit_coordinate(axis, pixel), 0.0), axis.logit_count - 1.0);
    first = static_cast<int>(coordinate);
    second = first + 1 < axis.logit_count ? first + 1 : first;
    weight = static_cast<Real>(coordinate - first);
  }

  int first;
  int second;
  Real weight;  ///< The weight of the second logit.
};

}  // namespace headrace
