#pragma once

// This header holds the batch norm and max pooling arithmetic that the CPU and CUDA kernels share.

#include <cmath>

#include "nn/kernels/kernels.hpp"

#ifdef __CUDACC__
#define HEADRACE_HOST_DEVICE __host__ __device__ inline
#define HEADRACE_UNROLL _Pragma("unroll")
#else
#define HEADRACE_HOST_DEVICE inline
#define HEADRACE_UNROLL
#endif

namespace headrace {

/// The rows of `BatchNormArgs::coefficients`. With g as the pre-activation gradient:
///
///     y  = (x - mean) * scale + bias
///     dx = g * scale + (x - mean) * slope + offset
enum class Coefficient { mean, inverse_std, scale, bias, inverse_row_count, slope, offset, count };

template <class Real>
HEADRACE_HOST_DEVICE Real* get_coefficient_row(const BatchNormArgs& args, Coefficient row) {
  return static_cast<Real*>(args.coefficients) + static_cast<int>(row) * args.channel_count;
}

/// Converts the sums of x - `shift` and of its square to raw moments, and writes them to `args.sums`. `shift`
/// is the first row's value, which prevents cancellation in float32 if the mean is large.
HEADRACE_HOST_DEVICE void store_moments(const BatchNormArgs& args, int channel, double shift, double sum,
                                        double square_sum) {
  const auto row_count = static_cast<double>(args.row_count);
  args.sums[channel] = sum + row_count * shift;
  args.sums[args.channel_count + channel] = square_sum + shift * (2 * sum + row_count * shift);
  if (channel == 0) args.sums[2 * args.channel_count] = row_count;
}

/// Writes one channel's forward coefficients. In training, it also updates the running statistics, and
/// `row_count` is the number of rows over all ranks. Otherwise `row_count` is unused.
template <class Real>
HEADRACE_HOST_DEVICE void compute_forward_coefficients(const BatchNormArgs& args, int channel,
                                                       double row_count) {
  Real& running_mean = static_cast<Real*>(args.running_mean)[channel];
  Real& running_variance = static_cast<Real*>(args.running_variance)[channel];
  double mean = running_mean;
  double variance = running_variance;
  get_coefficient_row<Real>(args, Coefficient::inverse_row_count)[channel] =
      args.training ? 1 / row_count : 0;
  if (args.training) {
    mean = args.sums[channel] / row_count;
    variance = args.sums[args.channel_count + channel] / row_count - mean * mean;
    if (variance < 0) variance = 0;
    const double unbiased_variance =
        row_count > 1 ? variance * row_count / (row_count - 1) : running_variance;
    running_mean += args.momentum * (mean - running_mean);
    running_variance += args.momentum * (unbiased_variance - running_variance);
    if (channel == 0) ++*args.tracked_batch_count;
  }
  const double inverse_std = 1 / sqrt(variance + args.epsilon);
  get_coefficient_row<Real>(args, Coefficient::mean)[channel] = mean;
  get_coefficient_row<Real>(args, Coefficient::inverse_std)[channel] = inverse_std;
  get_coefficient_row<Real>(args, Coefficient::scale)[channel] =
      inverse_std * static_cast<const Real*>(args.weight)[channel];
  get_coefficient_row<Real>(args, Coefficient::bias)[channel] = static_cast<const Real*>(args.bias)[channel];
}

template <class Real>
HEADRACE_HOST_DEVICE void compute_forward_coefficients(const BatchNormArgs& args, int channel) {
  compute_forward_coefficients<Real>(args, channel, args.training ? args.sums[2 * args.channel_count] : 0);
}

/// Writes one channel's backward sums and parameter gradients. With g as the pre-activation gradient, `sum`
/// is the sum of g, and `product_sum` is the sum of g * (x - mean).
template <class Real>
HEADRACE_HOST_DEVICE void store_gradient_sums(const BatchNormArgs& args, int channel, double sum,
                                              double product_sum) {
  args.sums[channel] = sum;
  args.sums[args.channel_count + channel] = product_sum;
  if (channel == 0) args.sums[2 * args.channel_count] = 0;
  static_cast<Real*>(args.bias_gradient)[channel] = sum;
  static_cast<Real*>(args.weight_gradient)[channel] =
      product_sum * get_coefficient_row<Real>(args, Coefficient::inverse_std)[channel];
}

template <class Real>
HEADRACE_HOST_DEVICE void compute_backward_coefficients(const BatchNormArgs& args, int channel) {
  const double inverse_std = get_coefficient_row<Real>(args, Coefficient::inverse_std)[channel];
  const double scale = get_coefficient_row<Real>(args, Coefficient::scale)[channel];
  const double factor = -scale * get_coefficient_row<Real>(args, Coefficient::inverse_row_count)[channel];
  get_coefficient_row<Real>(args, Coefficient::slope)[channel] =
      factor * inverse_std * inverse_std * args.sums[args.channel_count + channel];
  get_coefficient_row<Real>(args, Coefficient::offset)[channel] = factor * args.sums[channel];
}

/// Returns the output size of max pooling along one spatial dimension.
HEADRACE_HOST_DEVICE int get_pooled_size(int input_size) { return (input_size + 1) / 2; }

/// Calls `visitor(window_index, pixel_index)` for each input pixel in the window of output (`y`, `x`).
template <class Visitor>
HEADRACE_HOST_DEVICE void for_each_window_input(const MaxPoolArgs& pool_args, int64_t image_index, int y,
                                                int x, Visitor visitor) {
  for (int window_index = 0; window_index < 9; ++window_index) {
    const int row = 2 * y - 1 + window_index / 3;
    const int column = 2 * x - 1 + window_index % 3;
    if (row >= 0 && row < pool_args.height && column >= 0 && column < pool_args.width) {
      visitor(window_index, (image_index * pool_args.height + row) * pool_args.width + column);
    }
  }
}

/// Calls `visitor(window_index, pixel_index)` for each output pixel whose window contains input (`row`,
/// `column`) at `window_index`.
template <class Visitor>
HEADRACE_HOST_DEVICE void for_each_window_output(const MaxPoolArgs& pool_args, int64_t image_index, int row,
                                                 int column, Visitor visitor) {
  const int height = get_pooled_size(pool_args.height);
  const int width = get_pooled_size(pool_args.width);
  for (int corner = 0; corner < 4; ++corner) {
    const int y = row / 2 + corner / 2;
    const int x = column / 2 + corner % 2;
    const int window_y = row - 2 * y + 1;
    const int window_x = column - 2 * x + 1;
    if (window_y >= 0 && window_x >= 0 && y < height && x < width)
      visitor(window_y * 3 + window_x, (image_index * height + y) * width + x);
  }
}

}  // namespace headrace
