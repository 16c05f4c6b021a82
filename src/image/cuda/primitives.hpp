#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

// These primitives hide the differences between a kernel on the device and the same code on the host, where
// the threads run sequentially.

#ifdef __CUDACC__
#define HEADRACE_DEVICE __device__ __forceinline__
#define HEADRACE_NOINLINE_DEVICE __device__ __noinline__ inline
#define HEADRACE_KERNEL_UNROLL _Pragma("unroll")
#else
#define HEADRACE_DEVICE inline
#define HEADRACE_NOINLINE_DEVICE inline
#define HEADRACE_KERNEL_UNROLL
#endif

namespace headrace::cuda {

template <class To, class From>
HEADRACE_DEVICE To cast_bits(From value) {
  To result;
  memcpy(&result, &value, sizeof result);
  return result;
}

#ifdef __CUDACC__

/// Calls `body(thread)` on each thread of the block, and then waits for all of them.
template <int ThreadCount, class Body>
HEADRACE_DEVICE void for_each_thread(Body body) {
  body(static_cast<int>(threadIdx.x));
  __syncthreads();
}

/// Copies with all threads of the block, and waits for them. Both objects are aligned to 16 bytes.
template <int ThreadCount, class T>
HEADRACE_DEVICE void copy_to_shared(T& destination, const T& source) {
  static_assert(sizeof(T) % sizeof(uint4) == 0);
  for (unsigned index = threadIdx.x; index < sizeof(T) / sizeof(uint4); index += ThreadCount)
    reinterpret_cast<uint4*>(&destination)[index] = reinterpret_cast<const uint4*>(&source)[index];
  __syncthreads();
}

HEADRACE_DEVICE uint32_t swap_bytes(uint32_t word) { return __byte_perm(word, 0, 0x0123); }

/// Returns the upper word of (`high`, `low`) << (`shift` % 32).
HEADRACE_DEVICE uint32_t funnel_shift_left(uint32_t high, uint32_t low, uint32_t shift) {
  return __funnelshift_l(low, high, shift);
}

/// Increments `count` atomically, and returns its previous value.
HEADRACE_DEVICE int atomic_increment(int& count) { return atomicAdd(&count, 1); }

HEADRACE_DEVICE void atomic_max(unsigned& maximum, unsigned value) { atomicMax(&maximum, value); }

/// Adds every thread's `value` to `total`. All threads of a block must call this function together.
HEADRACE_DEVICE void block_reduce_add(unsigned long long& total, long long value) {
  for (int distance = 16; distance > 0; distance /= 2) value += __shfl_down_sync(~0U, value, distance);
  if (threadIdx.x % 32 == 0) atomicAdd(&total, static_cast<unsigned long long>(value));
}

HEADRACE_DEVICE uint16_t to_float16_bits(float value) {
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

#else

/// The order is reversed, to expose code that depends on it.
template <int ThreadCount, class Body>
void for_each_thread(Body body) {
  for (int thread = ThreadCount - 1; thread >= 0; --thread) body(thread);
}

template <int ThreadCount, class T>
void copy_to_shared(T& destination, const T& source) {
  destination = source;
}

inline uint32_t swap_bytes(uint32_t word) { return __builtin_bswap32(word); }
inline uint32_t funnel_shift_left(uint32_t high, uint32_t low, uint32_t shift) {
  return static_cast<uint32_t>((uint64_t{high} << 32 | low) << shift % 32 >> 32);
}
inline int atomic_increment(int& count) { return count++; }
inline void atomic_max(unsigned& maximum, unsigned value) { maximum = std::max(maximum, value); }
inline void block_reduce_add(unsigned long long& total, long long value) { total += value; }
inline uint16_t to_float16_bits(float value) { return cast_bits<uint16_t>(static_cast<_Float16>(value)); }

#endif

}  // namespace headrace::cuda
