#pragma once

#include <cmath>

#include "core/random.hpp"

// Counter-based Gaussian noise, for the host and for CUDA kernels. A sample is one of 65,536 equally likely
// quantiles, so one hash gives four samples, and their magnitude is at most 4.3.

namespace headrace {

constexpr int noise_quantile_count = 1 << 16;

/// Returns the quantiles of the standard normal distribution, at the center of each interval.
const float* get_normal_quantiles();

/// Returns the quantile indices of the samples from 4 * `group_index`, in 16 bits each.
constexpr uint64_t hash_noise_group(uint64_t seed, uint64_t group_index) {
  return mix_bits(seed + group_index * 0x9e3779b97f4a7c15);
}

/// Returns sample `index` of the sequence `seed`.
#ifdef __CUDACC__
__device__ inline float sample_noise(uint64_t seed, uint64_t index) {
  const auto quantile_index = static_cast<uint16_t>(hash_noise_group(seed, index / 4) >> 16 * (index % 4));
  return normcdfinvf((quantile_index + 0.5F) / noise_quantile_count);
}
#else
inline float sample_noise(uint64_t seed, uint64_t index) {
  return get_normal_quantiles()[static_cast<uint16_t>(hash_noise_group(seed, index / 4) >> 16 * (index % 4))];
}
#endif

}  // namespace headrace
