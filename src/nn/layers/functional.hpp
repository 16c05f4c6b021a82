#pragma once

// This header declares the functional forms of the fused layers, for callers that own the parameters.

#include "nn/layers/layers.hpp"

namespace headrace {

/// The tensors and options of one batch norm. The floating-point tensors are contiguous and have one dtype.
struct BatchNormState {
  at::Tensor weight;
  at::Tensor bias;
  at::Tensor running_mean;
  at::Tensor running_variance;
  at::Tensor tracked_batch_count;  ///< An int64 scalar.
  BatchNormOptions options;
  bool training = true;
};

/// Computes `BatchNorm::forward` with the tensors in `state`.
at::Tensor apply_batch_norm(const LayerContext& layer_context, const BatchNormState& state,
                            const at::Tensor& input, Activation activation, const at::Tensor& residual = {});

/// Returns activation(output + residual), computed with LibTorch's operators. `residual` may be undefined.
at::Tensor apply_residual_and_activation(at::Tensor output, Activation activation,
                                         const at::Tensor& residual);

/// If `output` is an unused result of `apply_batch_norm` without an activation, adds the derivative of
/// `activation` to its backward pass and returns true. The caller must then apply `activation` to `output` in
/// place, without grad mode.
bool fuse_activation_gradient(const at::Tensor& output, Activation activation);

/// Applies SiLU in place to a CPU result of `apply_batch_norm`, without autograd. It is faster than
/// LibTorch's.
void apply_silu_in_place(const at::Tensor& output);

/// Computes `Conv2d::forward` with `weight` and `bias`.
at::Tensor apply_conv2d(const Conv2dOptions& options, const at::Tensor& input, const at::Tensor& weight,
                        const at::Tensor& bias);

}  // namespace headrace
