#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "nn/kernels/kernels.hpp"

namespace headrace {

/// The adjacent channels that one thread loads or stores with a single vectorized access.
template <class T, int N>
struct alignas(sizeof(T) * N) AlignedVector {
  using Value = T;
  using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;
  static constexpr int width = N;

  /// Loads the vector at `index`, which is in units of vectors.
  __device__ static AlignedVector load(const void* base, int64_t index) {
    return static_cast<const AlignedVector*>(base)[index];
  }
  __device__ void store(void* base, int64_t index) const { static_cast<AlignedVector*>(base)[index] = *this; }
  __device__ Real operator[](int lane) const { return static_cast<Real>(values[lane]); }
  __device__ void set(int lane, Real value) { values[lane] = static_cast<T>(value); }

  T values[N];
};

/// Calls `function` with a value of the CUDA type that corresponds to `dtype`.
template <class Function>
void dispatch_cuda_dtype(KernelDType dtype, Function function) {
  if (dtype == KernelDType::float16) function(__half{});
  if (dtype == KernelDType::bfloat16) function(__nv_bfloat16{});
  if (dtype == KernelDType::float32) function(float{});
  if (dtype == KernelDType::float64) function(double{});
}

/// Calls `function` with a 16-byte AlignedVector, or with one of width 1 if `channel_count` is not a multiple
/// of that vector's width.
template <class Function>
void dispatch_vector_type(KernelDType dtype, int channel_count, Function function) {
  dispatch_cuda_dtype(dtype, [&](auto type_tag) {
    using T = decltype(type_tag);
    constexpr int vector_width = 16 / sizeof(T);
    channel_count % vector_width == 0 ? function(AlignedVector<T, vector_width>{})
                                      : function(AlignedVector<T, 1>{});
  });
}

}  // namespace headrace
