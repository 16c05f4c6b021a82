#pragma once

// This header holds the max pooling kernels. Threads divide the channels as in batch norm, and blockIdx.x
// selects one row of one image.

#include "nn/kernels/cuda/batch_norm.cuh"

namespace headrace {

constexpr int pool_block_size = 128;

template <class Vector>
__global__ void __launch_bounds__(pool_block_size)
    max_pool_forward_kernel(const BatchNormArgs args, const MaxPoolArgs pool_args) {
  using Real = typename Vector::Real;
  const int column_count = args.channel_count / Vector::width;
  if (get_thread_column() >= column_count) return;
  Real signs[Vector::width];
#pragma unroll
  for (int lane = 0; lane < Vector::width; ++lane) {
    signs[lane] =
        copysign(Real{1}, static_cast<const Real*>(args.weight)[get_thread_column() * Vector::width + lane]);
  }
  const int64_t image_index = blockIdx.x / get_pooled_size(pool_args.height);
  const int y = blockIdx.x % get_pooled_size(pool_args.height);
  for (int x = threadIdx.y; x < get_pooled_size(pool_args.width); x += blockDim.y) {
    // All loads are issued first, so that their memory latencies overlap.
    Vector window[9];
    for_each_window_input(pool_args, image_index, y, x, [&](int window_index, int64_t pixel_index) {
      window[window_index] = Vector::load(pool_args.input, pixel_index * column_count + get_thread_column());
    });
    Vector pooled_input;
    AlignedVector<uint8_t, Vector::width> argmax_indices;
#pragma unroll
    for (int lane = 0; lane < Vector::width; ++lane) {
      Real max_value = -INFINITY;
      int argmax = 4;
      for_each_window_input(pool_args, image_index, y, x, [&](int window_index, int64_t) {
        const Real value = signs[lane] * window[window_index][lane];
        if (value > max_value || isnan(value)) {
          max_value = value;
          argmax = window_index;
        }
      });
      pooled_input.set(lane, signs[lane] * max_value);
      argmax_indices.values[lane] = argmax;
    }
    const int64_t index =
        (int64_t{blockIdx.x} * get_pooled_size(pool_args.width) + x) * column_count + get_thread_column();
    pooled_input.store(pool_args.pooled_input, index);
    argmax_indices.store(pool_args.argmax_indices, index);
  }
}

template <class Vector>
__global__ void __launch_bounds__(pool_block_size)
    batch_norm_max_pool_backward_kernel(const BatchNormArgs args, const MaxPoolArgs pool_args) {
  const int column_count = args.channel_count / Vector::width;
  if (get_thread_column() >= column_count) return;
  const auto mean = load_coefficient<Vector>(args, Coefficient::mean);
  const auto scale = load_coefficient<Vector>(args, Coefficient::scale);
  const auto slope = load_coefficient<Vector>(args, Coefficient::slope);
  const auto offset = load_coefficient<Vector>(args, Coefficient::offset);
  const int64_t image_index = blockIdx.x / pool_args.height;
  const int row = blockIdx.x % pool_args.height;
  for (int column = threadIdx.y; column < pool_args.width; column += blockDim.y) {
    const int64_t index =
        (int64_t{blockIdx.x} * pool_args.width + column) * column_count + get_thread_column();
    const Vector input = Vector::load(pool_args.input, index);
    RealVector<Vector> gradient_sum{};
    for_each_window_output(pool_args, image_index, row, column, [&](int window_index, int64_t pixel_index) {
      const auto argmax_indices = AlignedVector<uint8_t, Vector::width>::load(
          pool_args.argmax_indices, pixel_index * column_count + get_thread_column());
      const Vector gradients =
          Vector::load(args.masked_gradient, pixel_index * column_count + get_thread_column());
#pragma unroll
      for (int lane = 0; lane < Vector::width; ++lane)
        gradient_sum.values[lane] += argmax_indices.values[lane] == window_index ? gradients[lane] : 0;
    });
    Vector result;
#pragma unroll
    for (int lane = 0; lane < Vector::width; ++lane) {
      result.set(lane, fma(gradient_sum[lane], scale[lane],
                           fma(input[lane] - mean[lane], slope[lane], offset[lane])));
    }
    result.store(args.input_gradient, index);
  }
}

}  // namespace headrace
