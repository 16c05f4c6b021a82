#include "nn/layers/yolo_blocks.hpp"

#include "distributed/torch_pch.hpp"
#include "nn/layers/conv_norm.hpp"
#include "nn/layers/functional.hpp"
#include "nn/layers/inference_cache.hpp"

namespace headrace::yolo {
namespace {

std::shared_ptr<Conv2d> make_convolution(int64_t in_channels, int64_t out_channels, int64_t kernel_size,
                                         int64_t stride, bool has_bias = false) {
  return std::make_shared<Conv2d>(
      Conv2dOptions{.in_channels = in_channels,
                    .out_channels = out_channels,
                    .kernel_size = kernel_size,
                    .stride = stride,
                    .padding = kernel_size / 2,
                    .has_bias = has_bias,
                    .init_std = compute_init_std(in_channels * kernel_size * kernel_size)});
}

constexpr BatchNormOptions norm_options{.epsilon = 1e-3, .momentum = 0.03};

class ConvNormRelu : public FusableBlock {
 public:
  ConvNormRelu(const LayerContext& layer_context, int64_t in_channels, int64_t out_channels,
               int64_t kernel_size, int64_t stride)
      : FusableBlock(stride),
        conv_norm_(*this, layer_context, "conv", "bn",
                   make_convolution(in_channels, out_channels, kernel_size, stride), 1, norm_options) {}

 private:
  at::Tensor forward_unfused(const at::Tensor& input) const override {
    return conv_norm_.forward(input, Activation::relu);
  }

  ConvWeights compute_fused_weights() const override {
    return conv_norm_.norm->fold_into({conv_norm_.convolution->weight()});
  }

  ConvNorm conv_norm_;
};

class QaRepVggBlock : public FusableBlock {
 public:
  QaRepVggBlock(const LayerContext& layer_context, int64_t in_channels, int64_t out_channels, int64_t stride)
      : FusableBlock(stride),
        conv3x3_(*this, layer_context, "conv3", "bn3", make_convolution(in_channels, out_channels, 3, stride),
                 1, norm_options),
        conv1x1_(register_module("conv1",
                                 make_convolution(in_channels, out_channels, 1, stride, /*has_bias=*/true))),
        norm_(
            register_module("bn", std::make_shared<BatchNorm>(layer_context, out_channels, 1, norm_options))),
        has_identity_(in_channels == out_channels && stride == 1) {}

 private:
  /// Returns the 1x1 weights plus the identity, which saves one pass over the feature maps in both the
  /// forward and the backward pass.
  at::Tensor compute_pointwise_weight() const {
    const at::Tensor& weight = conv1x1_->weight();
    return has_identity_ ? weight + at::eye(weight.size(0), weight.options()).view(weight.sizes()) : weight;
  }

  at::Tensor forward_unfused(const at::Tensor& input) const override {
    const at::Tensor pointwise_output =
        apply_conv2d(conv1x1_->options(), input, compute_pointwise_weight(), conv1x1_->bias());
    return norm_->forward(conv3x3_.forward(input, Activation::none, pointwise_output), Activation::relu);
  }

  ConvWeights compute_fused_weights() const override {
    const ConvWeights fused3x3 = conv3x3_.norm->fold_into({conv3x3_.convolution->weight()});
    return norm_->fold_into({fused3x3.weight + at::pad(compute_pointwise_weight(), {1, 1, 1, 1}),
                             fused3x3.bias + conv1x1_->bias()});
  }

  ConvNorm conv3x3_;
  std::shared_ptr<Conv2d> conv1x1_;
  std::shared_ptr<BatchNorm> norm_;
  bool has_identity_;
};

}  // namespace

int64_t scale_channels(int64_t channel_count, double width_multiplier) {
  return 8 * std::max<int64_t>(1, std::llround(channel_count * width_multiplier / 8));
}

double compute_init_std(int64_t fan_in) { return 1 / std::sqrt(3.0 * fan_in); }

at::Tensor FusableBlock::forward(const at::Tensor& input) const {
  if (!fused_weights_) return forward_unfused(input);
  const auto& [weight, bias] = *fused_weights_;
  const Conv2dOptions options{weight.size(1), weight.size(0), weight.size(2), stride_, weight.size(2) / 2};
  if (InferenceCache* cache = InferenceCache::find_for(input))
    return cache->convolve(this, options, [&] { return *fused_weights_; }, input, Activation::relu);
  return at::conv2d(input, weight, bias, options.stride, options.padding).relu_();
}

void set_fused(torch::nn::Module& model, bool is_fused) {
  const at::NoGradGuard no_grad;
  for (const auto& module : model.modules(/*include_self=*/false)) {
    if (auto* block = dynamic_cast<FusableBlock*>(module.get()))
      block->fused_weights_ = is_fused ? std::optional(block->compute_fused_weights()) : std::nullopt;
  }
}

BlockPtr make_conv_norm_relu(const LayerContext& layer_context, int64_t in_channels, int64_t out_channels,
                             int64_t kernel_size, int64_t stride) {
  return std::make_shared<ConvNormRelu>(layer_context, in_channels, out_channels, kernel_size, stride);
}

BlockPtr make_qa_rep_vgg_block(const LayerContext& layer_context, int64_t in_channels, int64_t out_channels,
                               int64_t stride) {
  return std::make_shared<QaRepVggBlock>(layer_context, in_channels, out_channels, stride);
}

CspLayer::CspLayer(const LayerContext& layer_context, const CspOptions& options)
    : input_conv_(register_module(
          "entry", make_conv_norm_relu(layer_context, options.in_channels, options.hidden_channels, 1))),
      bypass_conv_(register_module(
          "bypass", make_conv_norm_relu(layer_context, options.in_channels, options.hidden_channels, 1))),
      concatenates_intermediates_(options.concatenates_intermediates) {
  const auto make_block = [&] {
    return options.use_rep_vgg
               ? make_qa_rep_vgg_block(layer_context, options.hidden_channels, options.hidden_channels)
               : make_conv_norm_relu(layer_context, options.hidden_channels, options.hidden_channels, 3);
  };
  const auto module_list = register_module("bottlenecks", std::make_shared<Module>());
  for (int index = 0; index < options.bottleneck_count; ++index) {
    const auto parent = module_list->register_module(std::to_string(index), std::make_shared<Module>());
    bottlenecks_.push_back({parent->register_module("first", make_block()),
                            parent->register_module("second", make_block()),
                            parent->register_parameter("shortcut", at::ones({1}))});
  }
  const int64_t part_count = 2 + (concatenates_intermediates_ ? options.bottleneck_count : 0);
  output_conv_ = register_module(
      "merge",
      make_conv_norm_relu(layer_context, part_count * options.hidden_channels, options.out_channels, 1));
}

at::Tensor CspLayer::forward(const at::Tensor& input) const {
  at::Tensor feature_maps = input_conv_->forward(input);
  std::vector<at::Tensor> parts;
  for (const auto& [conv1, conv2, shortcut_scale] : bottlenecks_) {
    if (concatenates_intermediates_) parts.push_back(feature_maps);
    feature_maps = at::addcmul(conv2->forward(conv1->forward(feature_maps)), feature_maps,
                               shortcut_scale.to(feature_maps.scalar_type()));
  }
  parts.insert(parts.end(), {feature_maps, bypass_conv_->forward(input)});
  return output_conv_->forward(at::cat(parts, 1));
}

}  // namespace headrace::yolo
