#pragma once

// This header holds the layer norm kernels. The threads along x share one row, and each holds up to
// `vectors_per_thread` vectors of it in registers. The threads along y and the blocks stride over the rows.

#include "nn/kernels/cuda/columns.cuh"
#include "nn/kernels/gpu_kernels.hpp"

namespace headrace {

constexpr int vectors_per_thread = 3;

/// Returns the sum over the threads of a row. All threads of the warp must call it.
template <class Real>
__device__ Real reduce_row_sum(Real value) {
  for (unsigned distance = blockDim.x / 2; distance > 0; distance /= 2)
    value += __shfl_xor_sync(~0U, value, distance);
  return value;
}

/// Calls `function(slot, column)` for each of this thread's vectors in a row of `column_count` vectors.
template <class Function>
__device__ void for_each_slot(int column_count, Function function) {
#pragma unroll
  for (int slot = 0; slot < vectors_per_thread; ++slot) {
    if (const int column = slot * blockDim.x + threadIdx.x; column < column_count) function(slot, column);
  }
}

/// Returns residual + branch + branch_bias for one vector.
template <class Vector>
__device__ RealVector<Vector> load_layer_norm_input(const RowKernelArgs& args, int64_t index, int column) {
  using R = RealVector<Vector>;
  R input = args.residual != nullptr ? R::load(args.residual, index) : R{};
  if (args.branch == nullptr) return input;
  const Vector branch = Vector::load(args.branch, index);
  const R bias = R::load(args.branch_bias, column);
#pragma unroll
  for (int lane = 0; lane < Vector::width; ++lane) input.values[lane] += branch[lane] + bias[lane];
  return input;
}

template <class Vector>
__global__ void __launch_bounds__(column_block_size) layer_norm_forward_kernel(const RowKernelArgs args) {
  using Real = typename Vector::Real;
  using R = RealVector<Vector>;
  const int64_t row = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  // A thread beyond the last row has no vectors, but must participate in the warp shuffles.
  const int column_count = row < args.row_count ? args.channel_count / Vector::width : 0;
  const Real inverse_count = Real{1} / args.channel_count;
  R inputs[vectors_per_thread] = {};
  for_each_slot(column_count, [&](int slot, int column) {
    inputs[slot] = load_layer_norm_input<Vector>(args, row * column_count + column, column);
  });
  Real sum = 0;
  for_each_slot(column_count, [&](int slot, int column) {
    if (args.sum != nullptr) inputs[slot].store(args.sum, row * column_count + column);
#pragma unroll
    for (int lane = 0; lane < Vector::width; ++lane) sum += inputs[slot][lane];
  });
  const Real mean = reduce_row_sum(sum) * inverse_count;
  Real square_sum = 0;
  for_each_slot(column_count, [&](int slot, int) {
#pragma unroll
    for (int lane = 0; lane < Vector::width; ++lane)
      square_sum += (inputs[slot][lane] - mean) * (inputs[slot][lane] - mean);
  });
  const Real inverse_std = 1 / sqrt(reduce_row_sum(square_sum) * inverse_count + Real(args.epsilon));
  for_each_slot(column_count, [&](int slot, int column) {
    if (column == 0) AlignedVector<Real, 2>{{mean, inverse_std}}.store(args.statistics, row);
    const R weight = R::load(args.weight, column);
    const R bias = R::load(args.bias, column);
    Vector output;
#pragma unroll
    for (int lane = 0; lane < Vector::width; ++lane)
      output.set(lane, fma((inputs[slot][lane] - mean) * inverse_std, weight[lane], bias[lane]));
    output.store(args.output, row * column_count + column);
  });
}

template <class Vector>
__global__ void __launch_bounds__(column_block_size,
                                  Vector::width * sizeof(typename Vector::Real) <= 16 ? 2 : 1)
    layer_norm_backward_kernel(const RowKernelArgs args) {
  using Real = typename Vector::Real;
  using R = RealVector<Vector>;
  const Real inverse_count = Real{1} / args.channel_count;
  R branch_bias_sums[vectors_per_thread] = {};
  R weight_sums[vectors_per_thread] = {};
  R bias_sums[vectors_per_thread] = {};
  for (int64_t first_row = int64_t{blockIdx.x} * blockDim.y; first_row < args.row_count;
       first_row += gridDim.x * blockDim.y) {
    const int64_t row = first_row + threadIdx.y;
    const int column_count = row < args.row_count ? args.channel_count / Vector::width : 0;
    const auto statistics = AlignedVector<Real, 2>::load(args.statistics, row < args.row_count ? row : 0);
    R inputs[vectors_per_thread] = {};
    Vector output_gradients[vectors_per_thread] = {};
    R input_gradients[vectors_per_thread] = {};
    for_each_slot(column_count, [&](int slot, int column) {
      inputs[slot] = load_layer_norm_input<Vector>(args, row * column_count + column, column);
      output_gradients[slot] = Vector::load(args.output_gradient, row * column_count + column);
      if (args.sum_gradient != nullptr)
        input_gradients[slot] = R::load(args.sum_gradient, row * column_count + column);
    });
    Real gradient_sum = 0;
    Real product_sum = 0;
    for_each_slot(column_count, [&](int slot, int column) {
      const R weight = R::load(args.weight, column);
#pragma unroll
      for (int lane = 0; lane < Vector::width; ++lane) {
        const Real normalized = (inputs[slot][lane] - statistics[0]) * statistics[1];
        const Real gradient = output_gradients[slot][lane];
        inputs[slot].values[lane] = normalized;
        weight_sums[slot].values[lane] += gradient * normalized;
        bias_sums[slot].values[lane] += gradient;
        gradient_sum += gradient * weight[lane];
        product_sum += gradient * weight[lane] * normalized;
        input_gradients[slot].values[lane] += gradient * weight[lane] * statistics[1];
      }
    });
    const Real offset = reduce_row_sum(gradient_sum) * inverse_count * statistics[1];
    const Real slope = reduce_row_sum(product_sum) * inverse_count * statistics[1];
    for_each_slot(column_count, [&](int slot, int column) {
      Vector branch_gradient;
#pragma unroll
      for (int lane = 0; lane < Vector::width; ++lane) {
        input_gradients[slot].values[lane] -= fma(inputs[slot][lane], slope, offset);
        branch_bias_sums[slot].values[lane] += input_gradients[slot][lane];
        branch_gradient.set(lane, input_gradients[slot][lane]);
      }
      if (args.residual_gradient != nullptr)
        input_gradients[slot].store(args.residual_gradient, row * column_count + column);
      if (args.branch_gradient != nullptr)
        branch_gradient.store(args.branch_gradient, row * column_count + column);
    });
  }
#pragma unroll
  for (int slot = 0; slot < vectors_per_thread; ++slot) {
    const R sums[] = {branch_bias_sums[slot], weight_sums[slot], bias_sums[slot]};
    store_column_sums(args, sums, slot);
  }
}

}  // namespace headrace
