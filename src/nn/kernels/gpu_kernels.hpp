#pragma once

#include "nn/kernels/kernels.hpp"
#include "nn/kernels/segmentation_args.hpp"

namespace headrace {

/// The arguments of a fused operation on contiguous [row_count, channel_count] activations. The branch has
/// the type `dtype`, and the residual stream has the type Real. Unused pointers are null.
struct RowKernelArgs {
  KernelDType dtype = KernelDType::float32;
  int64_t row_count = 0;
  int channel_count = 0;
  double epsilon = 0;

  const void* branch = nullptr;
  const void* branch_bias = nullptr;  ///< Real [channel_count], required if `branch` is set.
  const void* residual = nullptr;
  const void* weight = nullptr;  ///< Real [channel_count], like `bias`.
  const void* bias = nullptr;
  void* sum = nullptr;         ///< The new residual stream.
  void* output = nullptr;      ///< The layer's output, of the type `dtype`.
  void* statistics = nullptr;  ///< Real [row_count, 2]: each row's mean and inverse standard deviation.

  const void* sum_gradient = nullptr;
  const void* output_gradient = nullptr;
  void* branch_gradient = nullptr;
  void* residual_gradient = nullptr;
  /// Real [max_partial_sums, RowGradient::count, channel_count]. A backward kernel writes a prefix of it,
  /// which the caller sums.
  void* partial_sums = nullptr;
};

/// The parameter gradients in `RowKernelArgs::partial_sums`, in order.
enum class RowGradient { branch_bias, weight, bias, count };

/// The row kernels require `channel_count` to be a multiple of this value.
constexpr int row_channel_multiple = 8;
/// The layer norm kernels hold a row in the registers of one warp.
constexpr int max_layer_norm_channels = 768;

/// The arguments of the segmentation loss. A cell is the set of pixels between four adjacent logits.
struct ClassSumArgs {
  SegmentationLossArgs inputs;   ///< The logits and labels. The labels must be contiguous.
  void* log_sum_exps = nullptr;  ///< Real [N, H, W]: each mask pixel's log-sum-exp.
  /// Real [N, h, w, 4, class_count], where the logits are h x w. It holds each cell's `ClassSum` values in
  /// the forward pass, and is scratch memory in the backward pass.
  void* cells = nullptr;

  const void* sum_gradients = nullptr;  ///< Real [ClassSum::count, class_count].
  void* pixel_scratch = nullptr;        ///< Scratch memory with the shape of `log_sum_exps`.
  void* logit_gradients = nullptr;
};

/// The fused kernels that exist only for CUDA. They have the same guarantees as `Kernels`. Each backward
/// kernel that takes `RowKernelArgs` returns the number of partial sums that it has written.
class GpuKernels {
 public:
  virtual ~GpuKernels() = default;

  /// Computes sum = residual + branch + branch_bias, and output = layer_norm(sum). One of `residual` and
  /// `branch` may be null, and so may `sum`.
  virtual void layer_norm_forward(const RowKernelArgs& args) const = 0;
  /// Computes the gradients of `layer_norm_forward`. `sum_gradient`, `branch_gradient` and
  /// `residual_gradient` may be null.
  virtual int layer_norm_backward(const RowKernelArgs& args) const = 0;

  /// Computes output = gelu(branch + branch_bias).
  virtual void gelu_forward(const RowKernelArgs& args) const = 0;
  virtual int gelu_backward(const RowKernelArgs& args) const = 0;

  /// Computes sum = residual + weight * (branch + branch_bias), and output = sum in the type `dtype`.
  virtual void layer_scale_forward(const RowKernelArgs& args) const = 0;
  /// Computes the gradients of `layer_scale_forward`. One of `sum_gradient` and `output_gradient` may be
  /// null.
  virtual int layer_scale_backward(const RowKernelArgs& args) const = 0;

  /// Writes `log_sum_exps` and `cells`.
  virtual void class_sums_forward(const ClassSumArgs& args) const = 0;
  /// Writes `logit_gradients`.
  virtual void class_sums_backward(const ClassSumArgs& args) const = 0;
};

}  // namespace headrace
