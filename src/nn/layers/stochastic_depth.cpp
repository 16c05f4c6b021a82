#include "nn/layers/stochastic_depth.hpp"

namespace headrace {
namespace {

/// Hashes int64 `counters` to uniform values in [0, 1), with the multipliers of SplitMix64.
at::Tensor hash_to_uniform(at::Tensor counters) {
  for (const uint64_t multiplier : {0x9e3779b97f4a7c15U, 0xbf58476d1ce4e5b9U, 0x94d049bb133111ebU})
    counters = counters.bitwise_xor(counters.bitwise_right_shift(31)) * static_cast<int64_t>(multiplier);
  return counters.bitwise_right_shift(40).to(at::kDouble) * 0x1p-24 + 0.5;
}

}  // namespace

double parse_drop_path_rate(Options& options) {
  return options.get<double>(
      "drop_path_rate", 0, "stochastic depth: the probability that a sample skips the last block", {0, 0.99});
}

at::Tensor scale_samples(const at::Tensor& values, const at::Tensor& scale) {
  if (!scale.defined()) return values;
  std::vector<int64_t> shape(values.dim(), 1);
  shape[0] = scale.numel();
  return values * scale.to(values.scalar_type()).view(shape);
}

void StochasticDepthSampler::begin_step(uint64_t step_key, int64_t offset, int64_t sample_count) {
  step_key_ = static_cast<int64_t>(step_key);
  if (device_step_key_.defined()) device_step_key_.fill_(step_key_);
  offset_ = offset;
  sample_count_ = std::max<int64_t>(sample_count, 1);
  pass_count_ = 0;
}

BranchScales StochasticDepthSampler::sample_scales(const at::Tensor& images, int64_t block_count,
                                                   double max_rate) {
  if (!at::GradMode::is_enabled()) return {};
  const at::TensorOptions options = images.options().dtype(at::kLong);
  if (!device_step_key_.defined()) device_step_key_ = at::full({}, step_key_, options);
  // A counter has 32 bits for the sample, 8 for the view, 12 for the branch and 11 for the pass.
  const at::Tensor rows = at::arange(images.size(0), options);
  const at::Tensor row_counters = rows % sample_count_ + (offset_ + (pass_count_++ << 52)) +
                                  at::floor_divide(rows, sample_count_) * (int64_t{1} << 32);
  const at::Tensor branch_counters =
      at::arange(2 * block_count, options).view({block_count, 2, 1}) * (int64_t{1} << 40);
  const at::Tensor keep_rates =
      at::linspace(1, 1 - max_rate, block_count, options.dtype(at::kDouble)).view({block_count, 1, 1});
  return BranchScales((hash_to_uniform(device_step_key_ + branch_counters + row_counters) < keep_rates) /
                      keep_rates);
}

}  // namespace headrace
