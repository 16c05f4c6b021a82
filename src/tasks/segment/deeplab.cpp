#include "tasks/segment/deeplab.hpp"

#include "distributed/torch_pch.hpp"
#include "nn/layers/conv_norm.hpp"
#include "nn/layers/segmentation_ops.hpp"

namespace headrace::segment {

/// A 1x1 convolution with batch norm and ReLU. If `dilation` is positive, a depthwise 3x3 convolution with
/// batch norm and ReLU precedes it.
class DeepLabHead::ConvBlock : public torch::nn::Module {
 public:
  ConvBlock(const LayerContext& layer_context, int64_t in_channels, int64_t out_channels,
            int64_t dilation = 0) {
    if (dilation > 0) {
      const Conv2dOptions conv_options{in_channels, in_channels, 3, 1,       dilation,
                                       in_channels, false,       0, dilation};
      layers_.emplace_back(*this, layer_context, "conv_dw", "bn_dw", std::make_shared<Conv2d>(conv_options));
    }
    layers_.emplace_back(*this, layer_context, "conv", "bn",
                         std::make_shared<Conv2d>(in_channels, out_channels, 1));
  }

  at::Tensor forward(at::Tensor features) const {
    for (const ConvNorm& layer : layers_) features = layer.forward(features, Activation::relu);
    return features;
  }

 private:
  std::vector<ConvNorm> layers_;
};

DeepLabHead::DeepLabHead(const LayerContext& layer_context, const DeepLabOptions& options,
                         const std::vector<FeatureInfo>& feature_info, int64_t class_count) {
  const int64_t channel_count = options.channel_count;
  const int64_t backbone_channels = feature_info.back().channel_count;
  const auto add_block = [&](Module& parent, int64_t in_channels, int64_t dilation) {
    return parent.register_module(
        std::to_string(parent.children().size()),
        std::make_shared<ConvBlock>(layer_context, in_channels, channel_count, dilation));
  };
  const auto branches = register_module("branches", std::make_shared<Module>());
  branches_.push_back(add_block(*branches, backbone_channels, 0));
  if (options.has_aspp_and_decoder) {
    for (const int rate : options.atrous_rates)
      branches_.push_back(add_block(*branches, backbone_channels, rate));
  }
  image_pooling_ =
      register_module("pooled", std::make_shared<ConvBlock>(layer_context, backbone_channels, channel_count));
  projection_ = register_module(
      "project",
      std::make_shared<ConvBlock>(layer_context, (branches_.size() + 1) * channel_count, channel_count));
  if (options.has_aspp_and_decoder) {
    // This yields the paper's 48 channels at a width of 256.
    const int64_t low_level_channels = (3 * channel_count + 255) / 256 * 16;
    low_level_projection_ = register_module(
        "skip",
        std::make_shared<ConvBlock>(layer_context, feature_info.front().channel_count, low_level_channels));
    const auto decoder = register_module("decoder", std::make_shared<Module>());
    for (const int64_t in_channels : {channel_count + low_level_channels, channel_count})
      decoder_.push_back(add_block(*decoder, in_channels, 1));
  }
  classifier_ = register_module("classifier", Conv2d::make_patch_embedding(channel_count, class_count, 1));
}

at::Tensor DeepLabHead::forward(const std::vector<at::Tensor>& feature_maps) const {
  const at::Tensor& last_feature_map = feature_maps.back();
  std::vector<at::Tensor> branch_outputs;
  branch_outputs.reserve(branches_.size() + 1);
  for (const auto& branch : branches_) branch_outputs.push_back(branch->forward(last_feature_map));
  branch_outputs.push_back(
      image_pooling_->forward(global_average_pool(last_feature_map).unsqueeze(2).unsqueeze(3))
          .expand({-1, -1, last_feature_map.size(2), last_feature_map.size(3)}));
  at::Tensor features = projection_->forward(concatenate_channels(branch_outputs));
  if (low_level_projection_) {
    const at::Tensor low_level_features = low_level_projection_->forward(feature_maps.front());
    features = concatenate_channels(
        {resize_feature_maps(features, low_level_features.size(2), low_level_features.size(3)),
         low_level_features});
    for (const auto& block : decoder_) features = block->forward(features);
  }
  return classifier_->forward(features);
}

}  // namespace headrace::segment
