#pragma once

// This header holds pointwise kernels whose backward passes also sum the gradients of per-channel parameters.

#include "nn/kernels/cuda/columns.cuh"
#include "nn/kernels/gpu_kernels.hpp"

namespace headrace {

/// The density and the cumulative distribution function of the standard normal distribution at one point.
template <class Vector>
struct NormalDistribution {
  using Real = typename Vector::Real;

  __device__ explicit NormalDistribution(Real x) {
    if constexpr (sizeof(typename Vector::Value) == 2) {
      // Abramowitz and Stegun's formula 26.2.17 is within 1e-7, and shares its exponential with the density.
      density = 0.3989422804F * __expf(-0.5F * x * x);
      const float t = __fdividef(1, fma(fabsf(x), 0.2316419F, 1.F));
      const float tail =
          density * t *
          (0.31938153F + t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
      cumulative = x < 0 ? tail : 1 - tail;
    } else {
      density = Real(0.3989422804014327) * exp(Real(-0.5) * x * x);
      cumulative = Real(0.5) * erfc(x * Real(-0.7071067811865476));
    }
  }

  Real density;
  Real cumulative;
};

template <class Vector>
__global__ void __launch_bounds__(column_block_size) gelu_forward_kernel(const RowKernelArgs args) {
  const auto bias = load_thread_channels<Vector>(args.branch_bias, args.channel_count);
  for_each_vector<Vector, true>(
      args, [&](int64_t index) { return Vector::load(args.branch, index); },
      [&](const Vector& branch, int64_t index) {
        Vector output;
#pragma unroll
        for (int lane = 0; lane < Vector::width; ++lane) {
          const auto x = branch[lane] + bias[lane];
          output.set(lane, x * NormalDistribution<Vector>(x).cumulative);
        }
        output.store(args.output, index);
      });
}

template <class Vector>
__global__ void __launch_bounds__(column_block_size, 4) gelu_backward_kernel(const RowKernelArgs args) {
  struct InputVectors {
    Vector branch;
    Vector gradient;
  };
  const auto bias = load_thread_channels<Vector>(args.branch_bias, args.channel_count);
  RealVector<Vector> sums[static_cast<int>(RowGradient::count)] = {};
  for_each_vector<Vector, true, rows_in_flight / 2>(
      args,
      [&](int64_t index) {
        return InputVectors{Vector::load(args.branch, index), Vector::load(args.output_gradient, index)};
      },
      [&](const InputVectors& inputs, int64_t index) {
        Vector result;
#pragma unroll
        for (int lane = 0; lane < Vector::width; ++lane) {
          const auto x = inputs.branch[lane] + bias[lane];
          const NormalDistribution<Vector> normal(x);
          const auto gradient = inputs.gradient[lane] * fma(x, normal.density, normal.cumulative);
          sums[static_cast<int>(RowGradient::branch_bias)].values[lane] += gradient;
          result.set(lane, gradient);
        }
        result.store(args.branch_gradient, index);
      });
  store_column_sums(args, sums, blockIdx.y);
}

template <class Vector>
__global__ void __launch_bounds__(column_block_size) layer_scale_forward_kernel(const RowKernelArgs args) {
  using R = RealVector<Vector>;
  struct InputVectors {
    Vector branch;
    R residual;
  };
  const R bias = load_thread_channels<Vector>(args.branch_bias, args.channel_count);
  const R weight = load_thread_channels<Vector>(args.weight, args.channel_count);
  for_each_vector<Vector, true, rows_in_flight / 2>(
      args,
      [&](int64_t index) {
        return InputVectors{Vector::load(args.branch, index), R::load(args.residual, index)};
      },
      [&](const InputVectors& inputs, int64_t index) {
        R sum;
        Vector output;
#pragma unroll
        for (int lane = 0; lane < Vector::width; ++lane) {
          sum.set(lane, fma(inputs.branch[lane] + bias[lane], weight[lane], inputs.residual[lane]));
          output.set(lane, sum[lane]);
        }
        sum.store(args.sum, index);
        output.store(args.output, index);
      });
}

template <class Vector>
__global__ void __launch_bounds__(column_block_size, 2)
    layer_scale_backward_kernel(const RowKernelArgs args) {
  using R = RealVector<Vector>;
  struct InputVectors {
    Vector branch;
    Vector output_gradient;
    R sum_gradient;
  };
  const R bias = load_thread_channels<Vector>(args.branch_bias, args.channel_count);
  const R weight = load_thread_channels<Vector>(args.weight, args.channel_count);
  R sums[static_cast<int>(RowGradient::count)] = {};
  const auto load_inputs = [&](int64_t index) {
    return InputVectors{
        Vector::load(args.branch, index),
        args.output_gradient != nullptr ? Vector::load(args.output_gradient, index) : Vector{},
        args.sum_gradient != nullptr ? R::load(args.sum_gradient, index) : R{}};
  };
  for_each_vector<Vector, true, rows_in_flight / 2>(
      args, load_inputs, [&](const InputVectors& inputs, int64_t index) {
        R gradient;
        Vector branch_gradient;
#pragma unroll
        for (int lane = 0; lane < Vector::width; ++lane) {
          gradient.set(lane, inputs.sum_gradient[lane] + inputs.output_gradient[lane]);
          branch_gradient.set(lane, gradient[lane] * weight[lane]);
          sums[static_cast<int>(RowGradient::branch_bias)].values[lane] += gradient[lane] * weight[lane];
          sums[static_cast<int>(RowGradient::weight)].values[lane] +=
              gradient[lane] * (inputs.branch[lane] + bias[lane]);
        }
        gradient.store(args.residual_gradient, index);
        branch_gradient.store(args.branch_gradient, index);
      });
  store_column_sums(args, sums, blockIdx.y);
}

}  // namespace headrace
