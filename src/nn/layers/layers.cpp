#include "nn/layers/layers.hpp"

#include "distributed/torch_pch.hpp"

namespace headrace {
namespace {

template <class Sampler>
void fill_tensor(const at::Tensor& tensor, Sampler sampler) {
  std::generate_n(tensor.data_ptr<float>(), tensor.numel(), sampler);
}

}  // namespace

void initialize_weights(torch::nn::Module& model, uint64_t seed) {
  for (const auto& module : model.named_modules("", /*include_self=*/false)) {
    uint64_t name_hash = 0;
    for (const unsigned char character : module.key()) name_hash = mix_bits(name_hash + character);
    if (auto* layer = dynamic_cast<InitializedModule*>(module.value().get()))
      layer->reset_parameters({seed, RngStream::model, 0, name_hash});
  }
}

void freeze_parameters(const torch::nn::Module& module) {
  for (const at::Tensor& parameter : module.parameters()) parameter.set_requires_grad(false);
}

void fill_normal(const at::Tensor& tensor, double init_std, PhiloxGenerator& generator) {
  fill_tensor(tensor, [&] { return init_std * generator.sample_normal(); });
}

Linear::Linear(int64_t in_features, int64_t out_features, bool has_bias)
    : weight_(register_parameter("weight", at::empty({out_features, in_features}))),
      bias_(has_bias ? register_parameter("bias", at::empty({out_features})) : at::Tensor()) {}

at::Tensor Linear::forward(const at::Tensor& input) const { return at::linear(input, weight_, bias_); }

BranchOutput Linear::forward_branch(const at::Tensor& input, bool defer_bias) const {
  return defer_bias ? BranchOutput{at::linear(input, weight_), bias_} : BranchOutput{forward(input)};
}

std::shared_ptr<Linear> Linear::make_with_small_init(int64_t in_features, int64_t out_features) {
  auto linear = std::make_shared<Linear>(in_features, out_features);
  linear->use_small_init_ = true;
  return linear;
}

void Linear::reset_parameters(PhiloxGenerator generator) {
  if (use_small_init_) {
    fill_normal(weight_, small_init_std, generator);
    bias_.detach().zero_();
    return;
  }
  const double bound = 1 / std::sqrt(weight_.size(1));
  const auto sample_uniform = [&] { return generator.sample_uniform(-bound, bound); };
  fill_tensor(weight_, sample_uniform);
  if (bias_.defined()) fill_tensor(bias_, sample_uniform);
}

at::Tensor global_average_pool(const at::Tensor& feature_maps) {
  return feature_maps.permute({0, 2, 3, 1}).mean({1, 2});
}

Mlp::Mlp(const LayerContext& layer_context, int64_t in_features, const std::vector<int>& widths,
         MlpOptions options)
    : hidden_activation_(options.hidden_activation) {
  for (size_t layer_index = 0; layer_index < widths.size(); ++layer_index) {
    const size_t module_index = layer_index * (options.use_batch_norm ? 3 : 2);
    const bool is_last = layer_index + 1 == widths.size();
    const bool has_norm =
        is_last ? options.output_norm != MlpOptions::OutputNorm::none : options.use_batch_norm;
    const auto linear = options.use_small_init && !has_norm
                            ? Linear::make_with_small_init(in_features, widths[layer_index])
                            : std::make_shared<Linear>(in_features, widths[layer_index], !has_norm);
    linears_.push_back(register_module(std::to_string(module_index), linear));
    in_features = widths[layer_index];
    norms_.push_back(has_norm ? register_module(std::to_string(module_index + 1),
                                                std::make_shared<BatchNorm>(layer_context, in_features))
                              : nullptr);
  }
  if (options.output_norm == MlpOptions::OutputNorm::batch_norm_no_affine) freeze_parameters(*norms_.back());
}

at::Tensor Mlp::forward(at::Tensor input) const {
  using enum MlpOptions::HiddenActivation;
  for (size_t layer_index = 0; layer_index < linears_.size(); ++layer_index) {
    const bool is_last = layer_index + 1 == linears_.size();
    const bool is_relu_fused = norms_[layer_index] && !is_last && hidden_activation_ == relu;
    input = linears_[layer_index]->forward(input);
    if (norms_[layer_index])
      input = norms_[layer_index]->forward(input, is_relu_fused ? Activation::relu : Activation::none);
    if (!is_last && !is_relu_fused)
      input = hidden_activation_ == relu   ? at::relu(input)
              : hidden_activation_ == gelu ? at::gelu(input)
                                           : at::leaky_relu(input, 0.2);
  }
  return input;
}

}  // namespace headrace
