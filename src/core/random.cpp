#include "core/random.hpp"

#include <Random123/philox.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <utility>

namespace headrace {

void PhiloxGenerator::generate_block() {
  const auto block =
      r123::Philox4x64()({{counter_[0], counter_[1], counter_[2], counter_[3]}}, {{key_[0], key_[1]}});
  std::ranges::copy(block.v, block_.begin());
  ++counter_[0];
  block_offset_ = 0;
}

// The standard library's distributions differ between implementations, which would break reproducibility.
double PhiloxGenerator::sample_normal() {
  const double radius = std::sqrt(-2 * std::log(1 - sample_uniform()));
  return radius * std::cos(2 * std::numbers::pi * sample_uniform());
}

// This is Marsaglia and Tsang's method, in log space because samples underflow for small shapes.
double PhiloxGenerator::sample_log_gamma(double shape) {
  if (shape < 1) {
    const double log_correction = std::log(1 - sample_uniform()) / shape;
    return sample_log_gamma(shape + 1) + log_correction;
  }
  const double d = shape - 1.0 / 3;
  for (;;) {
    const double x = sample_normal();
    const double v = std::pow(1 + x / std::sqrt(9 * d), 3);
    if (v > 0 && std::log(1 - sample_uniform()) < x * x / 2 + d - d * v + d * std::log(v))
      return std::log(d * v);
  }
}

double PhiloxGenerator::sample_beta(double alpha) {
  const double log_gamma_sample = sample_log_gamma(alpha);
  return 1 / (1 + std::exp(sample_log_gamma(alpha) - log_gamma_sample));
}

// A Feistel network is measurably biased on very few bits, so each half has at least 4.
Permutation::Permutation(int64_t size, PhiloxGenerator generator)
    : size_(size), half_bit_count_(std::max(4, (static_cast<int>(std::bit_width(size_)) + 1) / 2)) {
  for (uint64_t& key : round_keys_) key = generator.generate_bits();
}

int64_t Permutation::operator()(int64_t position) const {
  const uint64_t mask = (uint64_t{1} << half_bit_count_) - 1;
  uint64_t value = position;
  // The network permutes a larger range, and cycle walking maps the result back into [0, size).
  do {
    uint64_t left = value >> half_bit_count_;
    uint64_t right = value & mask;
    for (const uint64_t key : round_keys_) left = std::exchange(right, left ^ (mix_bits(right + key) & mask));
    value = (left << half_bit_count_) | right;
  } while (value >= size_);
  return static_cast<int64_t>(value);
}

}  // namespace headrace
