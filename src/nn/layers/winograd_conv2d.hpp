#pragma once

#include "nn/layers/layers.hpp"

namespace headrace {

/// Returns whether `convolve_winograd` supports this convolution, and is faster than LibTorch.
bool can_use_winograd(const Conv2dOptions& options, const at::Tensor& input,
                      bool has_prepared_filters = false);

/// Computes a float32 3x3 convolution with stride 1 and padding 1 on the CPU. Both channel counts must be
/// multiples of `winograd_channel_multiple`.
at::Tensor convolve_winograd(const at::Tensor& input, const at::Tensor& weight);

/// Returns the transform of `weight`, for `convolve_prepared_winograd`.
at::Tensor prepare_winograd_filters(const at::Tensor& weight);
/// Returns convolution(input) + bias + residual, optionally through a ReLU, without autograd. `bias` and
/// `residual` may be undefined.
at::Tensor convolve_prepared_winograd(const at::Tensor& input, const at::Tensor& filters,
                                      const at::Tensor& bias, const at::Tensor& residual, bool has_relu);

}  // namespace headrace
