#pragma once

#include "nn/layers/row_layers.hpp"

namespace headrace {

/// The token values, as the two terms of residual + branch. The next layer norm adds them.
struct Tokens {
  at::Tensor residual;
  BranchOutput branch;
};

/// Returns the multi-head self-attention output [N, `query_count`, width] of the first tokens. `qkv` is
/// [N, tokens, 3 * width].
at::Tensor compute_self_attention(const at::Tensor& qkv, int64_t head_count,
                                  std::optional<int64_t> query_count);

/// Returns the sine-cosine position embedding of MAE, as float64 [`row_count` * `column_count`, `width`].
/// `width` must be a multiple of 4.
at::Tensor make_sincos_embedding(int64_t row_count, int64_t column_count, int64_t width, at::Device device);

/// A pre-norm transformer block, with timm's parameter names.
class TransformerBlock : public torch::nn::Module {
 public:
  /// If `layer_scale` is set, both branches have learned per-channel factors with that initial value.
  TransformerBlock(const LayerContext& layer_context, int64_t width, int64_t head_count,
                   std::optional<double> layer_scale = {});

  /// If `output_count` is set, computes only that many leading tokens. The scales are those of stochastic
  /// depth, and may be undefined.
  Tokens forward(const Tokens& input, std::optional<int64_t> output_count,
                 const at::Tensor& attention_scale = {}, const at::Tensor& mlp_scale = {}) const;

 private:
  int64_t head_count_;
  std::shared_ptr<LayerNorm> norm1_;
  std::shared_ptr<Linear> qkv_;
  std::shared_ptr<Linear> projection_;
  std::shared_ptr<LayerNorm> norm2_;
  std::shared_ptr<FeedForward> mlp_;
  at::Tensor attention_layer_scale_;  ///< May be undefined.
  at::Tensor mlp_layer_scale_;        ///< May be undefined.
};

}  // namespace headrace
