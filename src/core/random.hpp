#pragma once

#include <array>
#include <cstdint>

namespace headrace {

/// Identifies an independent stream of random numbers by its use. The values affect the results of every run:
/// append new enumerators, and never reorder them.
enum class RngStream : uint64_t { shuffle, augment, mix, substitute, weighted_sampling, subset, model };

/// A counter-based random number generator (Philox4x64). Its output depends only on the constructor's
/// arguments.
class PhiloxGenerator {
 public:
  PhiloxGenerator(uint64_t seed, RngStream stream, uint64_t epoch = 0, uint64_t position = 0,
                  uint64_t substream = 0)
      : key_{seed, static_cast<uint64_t>(stream)}, counter_{0, epoch, position, substream} {}

  uint64_t generate_bits() {
    if (block_offset_ == block_.size()) generate_block();
    return block_[block_offset_++];
  }
  /// Returns a uniform sample from [0, 1).
  double sample_uniform() { return static_cast<double>(generate_bits() >> 11) * 0x1p-53; }
  double sample_uniform(double low, double high) { return low + (high - low) * sample_uniform(); }
  /// Returns a uniform integer from [0, upper_bound).
  int64_t sample_integer(int64_t upper_bound) {
    return static_cast<int64_t>((static_cast<__uint128_t>(generate_bits()) * upper_bound) >> 64);
  }
  bool sample_bernoulli(double probability) { return sample_uniform() < probability; }
  double sample_normal();
  /// Returns a sample from the symmetric distribution Beta(alpha, alpha).
  double sample_beta(double alpha);

 private:
  void generate_block();
  double sample_log_gamma(double shape);

  std::array<uint64_t, 2> key_;
  std::array<uint64_t, 4> counter_;
  std::array<uint64_t, 4> block_{};
  unsigned block_offset_ = 4;
};

/// A keyed pseudorandom permutation of [0, size) that uses constant memory.
class Permutation {
 public:
  Permutation(int64_t size, PhiloxGenerator generator);
  int64_t operator()(int64_t position) const;

 private:
  uint64_t size_;
  int half_bit_count_;
  std::array<uint64_t, 8> round_keys_{};
};

/// Returns a bijective hash of `value` (the SplitMix64 finalizer). It is also callable in CUDA kernels.
constexpr uint64_t mix_bits(uint64_t value) {
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

}  // namespace headrace
