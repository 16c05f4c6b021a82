#pragma once

#include "nn/backbones/backbone.hpp"

namespace headrace::segment {

/// Maps a backbone's feature maps to logits [N, classes, h, w].
class SegmentationHead : public torch::nn::Module {
 public:
  virtual at::Tensor forward(const std::vector<at::Tensor>& feature_maps) const = 0;

 protected:
  /// Concatenates along the channels. The result is channels-last, for any input layout.
  static at::Tensor concatenate_channels(std::vector<at::Tensor> feature_maps) {
    for (at::Tensor& feature_map : feature_maps) feature_map = feature_map.permute({0, 2, 3, 1});
    return at::cat(feature_maps, 3).permute({0, 3, 1, 2});
  }
};

}  // namespace headrace::segment
