#pragma once

// Stochastic depth (Huang et al., 2016) drops the residual branch of a block for random samples.

#include "core/options.hpp"
#include "distributed/torch_pch.hpp"

namespace headrace {

/// Reads a backbone's `drop_path_rate`.
double parse_drop_path_rate(Options& options);

/// The factors of one forward pass: 0 for a dropped branch, and otherwise the inverse keep probability.
class BranchScales {
 public:
  BranchScales() = default;
  /// `scales` is [blocks, 2, N].
  explicit BranchScales(at::Tensor scales) : scales_(std::move(scales)) {}

  /// Returns the factors [N] of a block's first or second branch, or an undefined tensor if all are 1.
  at::Tensor get_scale(int64_t block_index, int64_t branch_index = 0) const {
    return scales_.defined() && block_index > 0 ? scales_[block_index][branch_index] : at::Tensor();
  }

 private:
  at::Tensor scales_;
};

/// Multiplies each sample of `values` by its entry of `scale`, which may be undefined.
at::Tensor scale_samples(const at::Tensor& values, const at::Tensor& scale);

/// Samples the dropped branches from the step, the sample's index in the global batch, the view and the
/// block, so that they do not depend on the number of processes. A CUDA graph may capture `sample_scales`.
class StochasticDepthSampler {
 public:
  /// `step_key` is equal on all ranks. This rank has `sample_count` samples, from the index `offset` on.
  void begin_step(uint64_t step_key, int64_t offset, int64_t sample_count);

  /// Samples the factors for `images`, whose rows are this rank's samples for one or more views. The drop
  /// probability rises linearly over the blocks, from 0 to `max_rate`. Without grad mode, as in a momentum
  /// teacher, nothing is dropped.
  BranchScales sample_scales(const at::Tensor& images, int64_t block_count, double max_rate);

 private:
  int64_t step_key_ = 0;
  at::Tensor device_step_key_;
  int64_t offset_ = 0;
  int64_t sample_count_ = 1;
  int64_t pass_count_ = 0;
};

}  // namespace headrace
