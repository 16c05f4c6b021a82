#pragma once

// This header declares the layers of transformer and ConvNeXt blocks, which operate on the last axis. On a
// GPU, each is one kernel that also adds the preceding layer's bias. Otherwise they use LibTorch's operators.

#include "nn/layers/layers.hpp"

namespace headrace {

/// A residual stream in full precision, and the next layer's input that is derived from it.
struct ResidualOutput {
  at::Tensor sum;
  at::Tensor output;
};

/// Returns residual + branch. One of them may be undefined.
at::Tensor add_branch(const at::Tensor& residual, const BranchOutput& branch);

/// Multiplies each sample of `branch` by its entry of `scale`, which may be undefined.
BranchOutput scale_branch(const BranchOutput& branch, const at::Tensor& scale);

at::Tensor apply_gelu(const LayerContext& layer_context, const BranchOutput& branch);

class LayerNorm : public torch::nn::Module {
 public:
  LayerNorm(const LayerContext& layer_context, int64_t width);

  /// Returns whether `forward_residual` uses a fused kernel, in which case the branch should defer its bias.
  bool is_fused() const;
  /// Normalizes in full precision.
  at::Tensor forward(const at::Tensor& input) const;
  /// Normalizes residual + branch, one of which may be undefined. Without `residual`, `sum` may be undefined.
  ResidualOutput forward_residual(const at::Tensor& residual, const BranchOutput& branch) const;

 private:
  LayerContext layer_context_;
  at::Tensor weight_;
  at::Tensor bias_;
};

/// The MLP of a transformer block: a linear layer to 4 * `width`, GELU, and a linear layer back to `width`.
class FeedForward : public torch::nn::Module {
 public:
  FeedForward(const LayerContext& layer_context, int64_t width);
  BranchOutput forward(const at::Tensor& input) const;

 private:
  LayerContext layer_context_;
  std::shared_ptr<Linear> up_projection_;
  std::shared_ptr<Linear> down_projection_;
};

/// Returns residual + scale * branch (LayerScale). `output` has the same values as `sum`, but on a GPU it has
/// the branch's dtype.
ResidualOutput add_scaled_branch(const LayerContext& layer_context, const at::Tensor& residual,
                                 const BranchOutput& branch, const at::Tensor& scale);

}  // namespace headrace
