#pragma once

// These helpers serve kernels on contiguous [row_count, channel_count] activations. threadIdx.x and
// blockIdx.y select a thread's column, which is one vector of channels whose parameters it keeps in
// registers. threadIdx.y and blockIdx.x stride over the rows.

#include "nn/kernels/cuda/aligned_vector.cuh"

namespace headrace {

constexpr int column_block_size = 256;
/// The number of rows that a thread loads before it uses any of them, to hide memory latency.
constexpr int rows_in_flight = 4;

template <class Vector>
using RealVector = AlignedVector<typename Vector::Real, Vector::width>;

__device__ inline int get_thread_column() { return blockIdx.y * blockDim.x + threadIdx.x; }

/// Returns this thread's vector of a Real [channel_count] array. A thread beyond the last channel gets the
/// last vector.
template <class Vector>
__device__ RealVector<Vector> load_thread_channels(const void* values, int channel_count) {
  const int first_channel = min(get_thread_column() * Vector::width, channel_count - Vector::width);
  RealVector<Vector> vector;
#pragma unroll
  for (int lane = 0; lane < Vector::width; ++lane)
    vector.values[lane] = static_cast<const typename Vector::Real*>(values)[first_channel + lane];
  return vector;
}

/// Calls `consume_inputs(load_inputs(index), index)` for each of this thread's vectors. Reductions run in
/// reverse and the passes after them run forward, so that each starts with the rows that the previous one
/// left in cache.
template <class Vector, bool IsReversed, int UnrollCount = rows_in_flight, class Args, class LoadFunction,
          class ConsumeFunction>
__device__ void for_each_vector(const Args& args, LoadFunction load_inputs, ConsumeFunction consume_inputs) {
  const int column_count = args.channel_count / Vector::width;
  if (get_thread_column() >= column_count) return;
  const int64_t tile_row_count = blockDim.y * UnrollCount;
  const auto get_vector_index = [&](int64_t row) {
    return (IsReversed ? args.row_count - 1 - row : row) * column_count + get_thread_column();
  };
  for (int64_t first_row = blockIdx.x * tile_row_count + threadIdx.y; first_row < args.row_count;
       first_row += gridDim.x * tile_row_count) {
    decltype(load_inputs(0)) loaded[UnrollCount];
#pragma unroll
    for (int step = 0; step < UnrollCount; ++step) {
      const int64_t row = first_row + step * blockDim.y;
      if (row < args.row_count) loaded[step] = load_inputs(get_vector_index(row));
    }
#pragma unroll
    for (int step = 0; step < UnrollCount; ++step) {
      const int64_t row = first_row + step * blockDim.y;
      if (row < args.row_count) consume_inputs(loaded[step], get_vector_index(row));
    }
  }
}

/// Sums each vector over the threads along y, into the block's [Count, channel_count] slice of
/// `args.partial_sums`. The threads along x hold the columns that start at `column_group * blockDim.x`.
template <class Args, class Real, int Width, int Count>
__device__ void store_column_sums(const Args& args, const AlignedVector<Real, Width> (&sums)[Count],
                                  int column_group) {
  __shared__ AlignedVector<Real, Width> shared_sums[column_block_size];
  const unsigned thread_index = threadIdx.y * blockDim.x + threadIdx.x;
  const int channel = column_group * blockDim.x * Width + thread_index;
#pragma unroll
  for (int index = 0; index < Count; ++index) {
    shared_sums[thread_index] = sums[index];
    __syncthreads();
    if (thread_index < blockDim.x * Width && channel < args.channel_count) {
      Real sum = 0;
      for (unsigned row = 0; row < blockDim.y; ++row)
        sum += shared_sums[row * blockDim.x + thread_index / Width][thread_index % Width];
      static_cast<Real*>(args.partial_sums)[(Count * blockIdx.x + index) * args.channel_count + channel] =
          sum;
    }
    __syncthreads();
  }
}

}  // namespace headrace
