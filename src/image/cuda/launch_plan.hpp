#pragma once

#include <functional>

#include "image/cuda/pass.hpp"

namespace headrace::cuda {

/// Compiles the plans of a batch into passes, and groups independent passes into kernel launches.
class LaunchPlan {
 public:
  /// Returns the first stage of the next plan that reads an image. Plans are visited depth first, in the
  /// order of their stages.
  using InputProvider = std::function<ReadInput()>;

  /// Once the pending launches need `scratch_limit_bytes`, later plans go into separate launches that reuse
  /// the scratch buffer.
  explicit LaunchPlan(size_t scratch_limit_bytes)
      : scratch_limit_texels_(scratch_limit_bytes / sizeof(Texel)) {}

  void add_plan(const Plan& plan, const InputProvider& get_next_input, const OutputImage& output);
  /// Adds a pass that copies an entire bitmap of `size`.
  void add_copy(const Bitmap& source, Size size, const OutputImage& output);
  /// Finalizes the pending launches. The accessors below are valid only after this call.
  void flush();

  const std::vector<KernelLaunch>& launches() const { return launches_; }
  const std::vector<Pass>& passes() const { return passes_; }
  const std::vector<PixelOp>& ops() const { return ops_; }
  const std::vector<uint8_t>& tables() const { return tables_; }
  size_t get_scratch_bytes() const { return scratch_peak_texels_ * sizeof(Texel); }

 private:
  class PassBuilder;

  void schedule_pass(const Pass& pass, size_t depth);
  int64_t allocate_table(size_t size_bytes);

  size_t scratch_limit_texels_;
  size_t scratch_used_texels_ = 0;
  size_t scratch_peak_texels_ = 0;
  std::vector<std::vector<Pass>> pending_launches_;

  std::vector<KernelLaunch> launches_;
  std::vector<Pass> passes_;
  std::vector<PixelOp> ops_;
  std::vector<uint8_t> tables_;
};

/// Returns the plan that applies the geometric stages of `plan` to a mask, which it reads as a grayscale
/// image.
Plan make_mask_plan(const Plan& plan);

}  // namespace headrace::cuda
