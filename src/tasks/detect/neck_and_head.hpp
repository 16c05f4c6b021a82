#pragma once

#include "nn/backbones/yolo_nas.hpp"
#include "nn/layers/yolo_blocks.hpp"
#include "tasks/detect/head_outputs.hpp"

namespace headrace::detect {

/// The neck of YOLO-NAS: two top-down stages from the coarsest feature map, then two bottom-up stages.
class Neck : public torch::nn::Module {
 public:
  /// `in_channels` has the channel counts of the backbone's feature maps at strides 4, 8, 16 and 32.
  Neck(const LayerContext& layer_context, const std::vector<int64_t>& in_channels, YoloNasSize size,
       double width_multiplier);

  /// Maps the backbone's four feature maps to three, at strides 8, 16 and 32.
  std::vector<at::Tensor> forward(const std::vector<at::Tensor>& feature_maps) const;
  /// Returns the channel counts of the three output feature maps.
  const std::array<int64_t, 3>& out_channels() const { return out_channels_; }
  YoloNasSize size() const { return size_; }

 private:
  class UpStage;
  class DownStage;

  YoloNasSize size_;
  std::array<int64_t, 3> out_channels_;
  std::array<std::shared_ptr<UpStage>, 2> up_stages_;
  std::array<std::shared_ptr<DownStage>, 2> down_stages_;
};

/// The detection head, with a classification branch and a distance regression branch per pyramid level.
class Head : public torch::nn::Module {
 public:
  Head(const LayerContext& layer_context, const Neck& neck, int64_t class_count, double width_multiplier);
  std::vector<LevelOutputs> forward(const std::vector<at::Tensor>& feature_maps) const;

 private:
  struct Branch {
    yolo::BlockPtr block;
    std::shared_ptr<Conv2d> output;

    at::Tensor forward(const at::Tensor& input) const { return output->forward(block->forward(input)); }
  };
  struct LevelHead {
    yolo::BlockPtr stem;
    Branch class_branch;
    Branch distance_branch;
  };

  std::vector<LevelHead> level_heads_;
};

}  // namespace headrace::detect
