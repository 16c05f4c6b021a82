#pragma once

#include "nn/layers/conv_norm.hpp"
#include "tasks/segment/segmentation_head.hpp"

namespace headrace::segment {

/// The decoder of U-Net (Ronneberger et al., 2015). Each stage upsamples its input, concatenates the next
/// larger feature map of the backbone, and applies two 3x3 convolutions.
class UNetHead : public SegmentationHead {
 public:
  /// The first stage has `channel_count` channels, and each later one half as many as its predecessor.
  UNetHead(const LayerContext& layer_context, int64_t channel_count,
           const std::vector<FeatureInfo>& feature_info, int64_t class_count);

  /// Returns the logits, at the size of the first feature map.
  at::Tensor forward(const std::vector<at::Tensor>& feature_maps) const override;

 private:
  std::vector<std::array<ConvNorm, 2>> stages_;
  std::shared_ptr<Conv2d> classifier_;
};

}  // namespace headrace::segment
