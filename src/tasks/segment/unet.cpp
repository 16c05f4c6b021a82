#include "tasks/segment/unet.hpp"

#include "distributed/torch_pch.hpp"
#include "nn/layers/segmentation_ops.hpp"

namespace headrace::segment {

UNetHead::UNetHead(const LayerContext& layer_context, int64_t channel_count,
                   const std::vector<FeatureInfo>& feature_info, int64_t class_count) {
  const auto decoder = register_module("decoder", std::make_shared<Module>());
  int64_t in_channels = feature_info.back().channel_count;
  for (auto skip = feature_info.rbegin() + 1; skip != feature_info.rend(); ++skip, channel_count /= 2) {
    const auto stage = decoder->register_module(std::to_string(stages_.size()), std::make_shared<Module>());
    stages_.push_back(
        {ConvNorm(*stage, layer_context, "conv1", "bn1",
                  std::make_shared<Conv2d>(in_channels + skip->channel_count, channel_count, 3)),
         ConvNorm(*stage, layer_context, "conv2", "bn2",
                  std::make_shared<Conv2d>(channel_count, channel_count, 3))});
    in_channels = channel_count;
  }
  classifier_ = register_module("classifier", Conv2d::make_patch_embedding(in_channels, class_count, 1));
}

at::Tensor UNetHead::forward(const std::vector<at::Tensor>& feature_maps) const {
  at::Tensor features = feature_maps.back();
  for (auto skip = feature_maps.rbegin(); const std::array<ConvNorm, 2>& stage : stages_) {
    ++skip;
    features = concatenate_channels({resize_feature_maps(features, skip->size(2), skip->size(3)), *skip});
    for (const ConvNorm& layer : stage) features = layer.forward(features, Activation::relu);
  }
  return classifier_->forward(features);
}

}  // namespace headrace::segment
