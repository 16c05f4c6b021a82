#pragma once

#include "nn/kernels/kernels.hpp"

namespace headrace {

/// The minimum channel count of the depthwise kernels, which is the lane count of the widest SIMD vector.
constexpr int min_depthwise_channels = 16;

/// The geometry of a depthwise convolution with "same" padding. Activations are contiguous [image_count,
/// height, width, channel_count], and weights are Real [kernel_size * kernel_size, channel_count]. The
/// kernels run on the OpenMP threads, each with scratch memory for one tile of rows. Their results do not
/// depend on the thread count.
struct DepthwiseShape {
  DepthwiseShape(KernelDType dtype, int64_t image_count, int channel_count, int height, int width,
                 int kernel_size, int stride, int dilation)
      : dtype(dtype),
        image_count(image_count),
        channel_count(channel_count),
        height(height),
        width(width),
        kernel_size(kernel_size),
        stride(stride),
        dilation(dilation) {}

  /// Returns the output size along one spatial dimension.
  int get_output_size(int input_size) const { return (input_size + stride - 1) / stride; }

  KernelDType dtype;
  int64_t image_count;
  int channel_count;
  int height;  ///< The input's height.
  int width;
  int kernel_size;  ///< An odd number.
  int stride;       ///< Either 1 or 2.
  int dilation;
};

void depthwise_forward(const DepthwiseShape& shape, const void* input, const void* weights, void* output);
void depthwise_backward_input(const DepthwiseShape& shape, const void* output_gradient, const void* weights,
                              void* input_gradient);

int64_t count_depthwise_tiles(const DepthwiseShape& shape);
/// Writes `partial_sums`, Real [count_depthwise_tiles(shape), kernel_size * kernel_size, channel_count].
/// Their sum over the first axis is the weight gradient.
void depthwise_backward_weight(const DepthwiseShape& shape, const void* input, const void* output_gradient,
                               void* partial_sums);

}  // namespace headrace
