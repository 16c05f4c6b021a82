#pragma once

// This header holds the batch norm kernels. columns.cuh describes their thread layout.

#include "nn/kernels/batch_norm_math.hpp"
#include "nn/kernels/cuda/activation.cuh"
#include "nn/kernels/cuda/columns.cuh"

namespace headrace {

template <class Vector>
__device__ RealVector<Vector> load_coefficient(const BatchNormArgs& args, Coefficient row) {
  return load_thread_channels<Vector>(get_coefficient_row<typename Vector::Real>(args, row),
                                      args.channel_count);
}

template <class Vector>
struct InputVectors {
  Vector input;
  Vector residual_or_gradient;
  Vector output;
  Vector second_gradient;
};

template <class Vector>
__global__ void __launch_bounds__(column_block_size) batch_norm_stats_kernel(const BatchNormArgs args) {
  Vector shift{};
  if (args.row_count > 0 && get_thread_column() * Vector::width < args.channel_count)
    shift = Vector::load(args.input, get_thread_column());
  RealVector<Vector> sums[2] = {};
  for_each_vector<Vector, true>(
      args, [&](int64_t index) { return Vector::load(args.input, index); },
      [&](const Vector& input, int64_t) {
#pragma unroll
        for (int lane = 0; lane < Vector::width; ++lane) {
          const auto x = input[lane] - shift[lane];
          sums[0].values[lane] += x;
          sums[1].values[lane] += x * x;
        }
      });
  store_column_sums(args, sums, blockIdx.y);
}

template <class Vector, bool HasResidual>
__global__ void __launch_bounds__(column_block_size) batch_norm_forward_kernel(const BatchNormArgs args) {
  const auto mean = load_coefficient<Vector>(args, Coefficient::mean);
  const auto scale = load_coefficient<Vector>(args, Coefficient::scale);
  const auto bias = load_coefficient<Vector>(args, Coefficient::bias);
  const auto load_inputs = [&](int64_t index) {
    return InputVectors<Vector>{Vector::load(args.input, index),
                                HasResidual ? Vector::load(args.residual, index) : Vector{}};
  };
  for_each_vector<Vector, false>(args, load_inputs, [&](const InputVectors<Vector>& vectors, int64_t index) {
    Vector output;
    dispatch_activation(args.activation, [&](auto activation) {
#pragma unroll
      for (int lane = 0; lane < Vector::width; ++lane) {
        auto y = fma(vectors.input[lane] - mean[lane], scale[lane], bias[lane]);
        if (HasResidual) y += vectors.residual_or_gradient[lane];
        output.set(lane, apply_activation<Vector>(activation.value, y));
      }
    });
    output.store(args.output, index);
  });
}

template <class Vector, bool StoresMaskedGradient>
__global__ void __launch_bounds__(column_block_size, 2)
    batch_norm_backward_reduce_kernel(const BatchNormArgs args) {
  const auto mean = load_coefficient<Vector>(args, Coefficient::mean);
  const auto scale = load_coefficient<Vector>(args, Coefficient::scale);
  const auto bias = load_coefficient<Vector>(args, Coefficient::bias);
  RealVector<Vector> sums[2] = {};
  const auto load_inputs = [&](int64_t index) {
    return InputVectors<Vector>{Vector::load(args.input, index), Vector::load(args.output_gradient, index),
                                StoresMaskedGradient ? Vector::load(args.output, index) : Vector{},
                                StoresMaskedGradient && args.second_output_gradient != nullptr
                                    ? Vector::load(args.second_output_gradient, index)
                                    : Vector{}};
  };
  for_each_vector<Vector, true, StoresMaskedGradient ? rows_in_flight / 2 : rows_in_flight>(
      args, load_inputs, [&](const InputVectors<Vector>& vectors, int64_t index) {
        Vector masked_gradient;
        dispatch_activation(StoresMaskedGradient ? Activation::relu : args.activation, [&](auto activation) {
#pragma unroll
          for (int lane = 0; lane < Vector::width; ++lane) {
            const auto x = vectors.input[lane] - mean[lane];
            auto gradient = vectors.residual_or_gradient[lane];
            if (StoresMaskedGradient) gradient += vectors.second_gradient[lane];
            gradient = compute_activation_gradient<Vector>(
                activation.value, gradient,
                StoresMaskedGradient ? vectors.output[lane] : fma(x, scale[lane], bias[lane]));
            masked_gradient.set(lane, gradient);
            sums[0].values[lane] += gradient;
            sums[1].values[lane] += gradient * x;
          }
        });
        if (StoresMaskedGradient) masked_gradient.store(args.masked_gradient, index);
      });
  store_column_sums(args, sums, blockIdx.y);
}

template <class Vector>
__global__ void __launch_bounds__(column_block_size, 2) batch_norm_backward_kernel(const BatchNormArgs args) {
  const auto mean = load_coefficient<Vector>(args, Coefficient::mean);
  const auto scale = load_coefficient<Vector>(args, Coefficient::scale);
  const auto bias = load_coefficient<Vector>(args, Coefficient::bias);
  const auto slope = load_coefficient<Vector>(args, Coefficient::slope);
  const auto offset = load_coefficient<Vector>(args, Coefficient::offset);
  const bool is_masked = args.masked_gradient != nullptr;
  const void* gradient_data = is_masked ? args.masked_gradient : args.output_gradient;
  const auto load_inputs = [&](int64_t index) {
    return InputVectors<Vector>{Vector::load(args.input, index), Vector::load(gradient_data, index)};
  };
  for_each_vector<Vector, false>(args, load_inputs, [&](const InputVectors<Vector>& vectors, int64_t index) {
    Vector result;
    dispatch_activation(is_masked ? Activation::none : args.activation, [&](auto activation) {
#pragma unroll
      for (int lane = 0; lane < Vector::width; ++lane) {
        const auto x = vectors.input[lane] - mean[lane];
        const auto gradient = compute_activation_gradient<Vector>(
            activation.value, vectors.residual_or_gradient[lane], fma(x, scale[lane], bias[lane]));
        result.set(lane, fma(gradient, scale[lane], fma(x, slope[lane], offset[lane])));
      }
    });
    result.store(args.input_gradient, index);
  });
}

/// The block shape of `reduce_partial_sums_kernel`, with channels along x and partial sums along y.
constexpr int reduce_block_width = 8;
constexpr int reduce_block_height = 64;

template <class T, bool IsBackward>
__global__ void reduce_partial_sums_kernel(const BatchNormArgs args, int partial_sum_count) {
  using Real = typename AlignedVector<T, 1>::Real;
  __shared__ double2 shared_sums[reduce_block_height][reduce_block_width];
  const int channel = blockIdx.x * reduce_block_width + threadIdx.x;
  double2 sums{0, 0};
#pragma unroll 4
  for (int partial_index = threadIdx.y;
       partial_index < (channel < args.channel_count ? partial_sum_count : 0);
       partial_index += reduce_block_height) {
    const Real* values =
        static_cast<const Real*>(args.partial_sums) + 2 * partial_index * args.channel_count + channel;
    sums.x += values[0];
    sums.y += values[args.channel_count];
  }
  for (unsigned stride = reduce_block_height / 2; stride > 0; stride /= 2) {
    if (threadIdx.y >= stride && threadIdx.y < 2 * stride) shared_sums[threadIdx.y][threadIdx.x] = sums;
    __syncthreads();
    if (threadIdx.y < stride) {
      sums.x += shared_sums[threadIdx.y + stride][threadIdx.x].x;
      sums.y += shared_sums[threadIdx.y + stride][threadIdx.x].y;
    }
  }
  if (threadIdx.y != 0 || channel >= args.channel_count) return;
  if (IsBackward) {
    store_gradient_sums<Real>(args, channel, sums.x, sums.y);
    if (args.has_local_sums) compute_backward_coefficients<Real>(args, channel);
  } else {
    store_moments(args, channel, args.row_count > 0 ? AlignedVector<T, 1>::load(args.input, channel)[0] : 0,
                  sums.x, sums.y);
    if (args.has_local_sums)
      compute_forward_coefficients<Real>(args, channel, static_cast<double>(args.row_count));
  }
}

template <class Real, bool IsBackward>
__global__ void compute_coefficients_kernel(const BatchNormArgs args) {
  const int channel = blockIdx.x * blockDim.x + threadIdx.x;
  if (channel >= args.channel_count) return;
  IsBackward ? compute_backward_coefficients<Real>(args, channel)
             : compute_forward_coefficients<Real>(args, channel);
}

}  // namespace headrace
