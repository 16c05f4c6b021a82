#pragma once

#include "tasks/segment/segmentation_head.hpp"

namespace headrace::segment {

struct DeepLabOptions {
  bool has_aspp_and_decoder = true;
  int output_stride = 16;
  int channel_count = 256;
  std::vector<int> atrous_rates;  ///< The dilations of the ASPP branches.
};

/// The head of DeepLabV3+ (Chen et al., 2018), with separable 3x3 convolutions and without dropout.
class DeepLabHead : public SegmentationHead {
 public:
  DeepLabHead(const LayerContext& layer_context, const DeepLabOptions& options,
              const std::vector<FeatureInfo>& feature_info, int64_t class_count);

  /// Returns the logits, at the size of the first feature map if there is a decoder, and otherwise of the
  /// last.
  at::Tensor forward(const std::vector<at::Tensor>& feature_maps) const override;

 private:
  class ConvBlock;

  std::vector<std::shared_ptr<ConvBlock>> branches_;
  std::shared_ptr<ConvBlock> image_pooling_;
  std::shared_ptr<ConvBlock> projection_;
  std::shared_ptr<ConvBlock> low_level_projection_;  ///< Null without a decoder.
  std::vector<std::shared_ptr<ConvBlock>> decoder_;
  std::shared_ptr<Conv2d> classifier_;
};

}  // namespace headrace::segment
