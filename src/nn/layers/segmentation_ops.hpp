#pragma once

// This header declares operators for dense prediction networks, which output a value for each pixel.

#include "distributed/torch_pch.hpp"
#include "image/annotation.hpp"
#include "nn/kernels/cpu/segmentation_loss.hpp"

namespace headrace {

enum class UpsampleMode { bilinear, bicubic, antialiased_bicubic };

/// Resizes `feature_maps` [N, C, H, W] to `height` x `width`, like PyTorch's `interpolate`.
at::Tensor resize_feature_maps(const at::Tensor& feature_maps, int64_t height, int64_t width,
                               UpsampleMode mode = UpsampleMode::bilinear);

/// Returns the differentiable class sums, float64 [ClassSum::count, class_count], of `logits` [N,
/// class_count, h, w] after bilinear upsampling to the size of `masks` [N, H, W]. With a positive
/// `focal_gamma`, the loss is the focal loss (Lin et al., 2017).
at::Tensor compute_class_sums(const Kernels& kernels, const at::Tensor& logits, const at::Tensor& masks,
                              double focal_gamma = 0);
/// Computes the same sums with LibTorch's operators, for devices without a fused kernel.
at::Tensor compute_class_sums_unfused(const at::Tensor& logits, const at::Tensor& masks,
                                      double focal_gamma = 0);

inline at::Tensor get_class_sum(const at::Tensor& sums, ClassSum kind) {
  return sums[static_cast<int>(kind)];
}

}  // namespace headrace
