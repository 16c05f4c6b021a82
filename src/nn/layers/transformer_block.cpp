#include "nn/layers/transformer_block.hpp"

#include "distributed/torch_pch.hpp"

namespace headrace {
namespace {

at::Tensor select_leading_tokens(const at::Tensor& tokens, std::optional<int64_t> count) {
  return count ? tokens.narrow(1, 0, *count) : tokens;
}

BranchOutput scale_channels(const BranchOutput& branch, const at::Tensor& factors) {
  if (!factors.defined()) return branch;
  return {branch.values * factors.to(branch.values.scalar_type()),
          branch.bias.defined() ? branch.bias * factors : at::Tensor()};
}

}  // namespace

at::Tensor compute_self_attention(const at::Tensor& qkv, int64_t head_count,
                                  std::optional<int64_t> query_count) {
  // Unbinding before the transposes lets the backward pass stack the three gradients in their final layout.
  const auto parts = qkv.unflatten(2, {3, head_count, qkv.size(2) / (3 * head_count)}).unbind(2);
  return at::scaled_dot_product_attention(select_leading_tokens(parts[0], query_count).transpose(1, 2),
                                          parts[1].transpose(1, 2), parts[2].transpose(1, 2))
      .transpose(1, 2)
      .flatten(2);
}

at::Tensor make_sincos_embedding(int64_t row_count, int64_t column_count, int64_t width, at::Device device) {
  const at::TensorOptions options = at::device(device).dtype(at::kDouble);
  const at::Tensor frequencies = (at::arange(width / 4, options) * (-4 * std::log(10000) / width)).exp();
  const auto encode_positions = [&](int64_t count) {
    const at::Tensor angles = at::outer(at::arange(count, options), frequencies);
    return at::cat({angles.sin(), angles.cos()}, 1);
  };
  return at::cat(at::broadcast_tensors(
                     {encode_positions(column_count), encode_positions(row_count).unsqueeze(1)}),
                 2)
      .flatten(0, 1);
}

TransformerBlock::TransformerBlock(const LayerContext& layer_context, int64_t width, int64_t head_count,
                                   std::optional<double> layer_scale)
    : head_count_(head_count),
      norm1_(register_module("norm1", std::make_shared<LayerNorm>(layer_context, width))) {
  const auto attention = register_module("attn", std::make_shared<Module>());
  qkv_ = attention->register_module("qkv", Linear::make_with_small_init(width, 3 * width));
  projection_ = attention->register_module("proj", Linear::make_with_small_init(width, width));
  norm2_ = register_module("norm2", std::make_shared<LayerNorm>(layer_context, width));
  mlp_ = register_module("mlp", std::make_shared<FeedForward>(layer_context, width));
  if (!layer_scale) return;
  const auto add_layer_scale = [&](const char* name) {
    return register_module(name, std::make_shared<Module>())
        ->register_parameter("gamma", at::full({width}, *layer_scale, at::kFloat));
  };
  attention_layer_scale_ = add_layer_scale("ls1");
  mlp_layer_scale_ = add_layer_scale("ls2");
}

Tokens TransformerBlock::forward(const Tokens& input, std::optional<int64_t> output_count,
                                 const at::Tensor& attention_scale, const at::Tensor& mlp_scale) const {
  const auto [tokens, normalized_tokens] = norm1_->forward_residual(input.residual, input.branch);
  const BranchOutput attention_output = projection_->forward_branch(
      compute_self_attention(qkv_->forward(normalized_tokens), head_count_, output_count),
      norm2_->is_fused());
  const auto [sum, output] = norm2_->forward_residual(
      select_leading_tokens(tokens, output_count),
      scale_branch(scale_channels(attention_output, attention_layer_scale_), attention_scale));
  return {sum, scale_branch(scale_channels(mlp_->forward(output), mlp_layer_scale_), mlp_scale)};
}

}  // namespace headrace
