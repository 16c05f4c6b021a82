// This file implements ConvNeXt, with timm's module structure and parameter names.

#include <fmt/core.h>

#include <numeric>

#include "distributed/torch_pch.hpp"
#include "nn/backbones/backbone.hpp"
#include "nn/backbones/output_stride.hpp"
#include "nn/layers/row_layers.hpp"

namespace headrace {
namespace {

constexpr std::array stage_depths{3, 3, 9, 3};

// Feature maps are channels-last, so neither permutation copies data.
at::Tensor permute_to_nhwc(const at::Tensor& feature_maps) { return feature_maps.permute({0, 2, 3, 1}); }
at::Tensor permute_to_nchw(const at::Tensor& feature_maps) { return feature_maps.permute({0, 3, 1, 2}); }

/// Applies a 2x2 downsampling convolution. If its stride was replaced by dilation, the input is padded to
/// keep its size, as in timm.
at::Tensor apply_downsampling(const Conv2d& convolution, const at::Tensor& feature_maps) {
  if (convolution.options().stride > 1) return convolution.forward(feature_maps);
  const int64_t leading_padding = convolution.options().dilation / 2;
  const int64_t trailing_padding = convolution.options().dilation - leading_padding;
  return convolution.forward(at::constant_pad_nd(
      feature_maps, {leading_padding, trailing_padding, leading_padding, trailing_padding}));
}

at::Tensor convolve_and_normalize(const Conv2d& convolution, const LayerNorm& norm,
                                  const at::Tensor& feature_maps) {
  return norm.forward_residual({}, convolution.forward_branch(feature_maps, norm.is_fused())).output;
}

class ConvNextBlock : public torch::nn::Module {
 public:
  ConvNextBlock(const LayerContext& layer_context, int64_t width)
      : layer_context_(layer_context),
        layer_scale_(register_parameter("gamma", at::full({width}, 1e-6, at::kFloat))),
        depthwise_conv_(register_module("conv_dw", std::make_shared<Conv2d>(Conv2dOptions{
                                                       width, width, 7, 1, 3, width, true, small_init_std}))),
        norm_(register_module("norm", std::make_shared<LayerNorm>(layer_context, width))),
        mlp_(register_module("mlp", std::make_shared<FeedForward>(layer_context, width))) {}

  Conv2d& depthwise_conv() const { return *depthwise_conv_; }

  ResidualOutput forward(const ResidualOutput& input, const at::Tensor& branch_scale) const {
    const at::Tensor normalized_input =
        convolve_and_normalize(*depthwise_conv_, *norm_, permute_to_nchw(input.output));
    return add_scaled_branch(layer_context_, input.sum,
                             scale_branch(mlp_->forward(normalized_input), branch_scale), layer_scale_);
  }

 private:
  LayerContext layer_context_;
  at::Tensor layer_scale_;
  std::shared_ptr<Conv2d> depthwise_conv_;
  std::shared_ptr<LayerNorm> norm_;
  std::shared_ptr<FeedForward> mlp_;
};

class ConvNext : public Backbone {
 public:
  ConvNext(const LayerContext& layer_context, int channel_count, int64_t width, double drop_path_rate)
      : feature_count_(width << 3) {
    const auto stem = register_module("stem", std::make_shared<Module>());
    const auto parent = register_module("stages", std::make_shared<Module>());
    for (size_t stage_index = 0; stage_index < stage_depths.size(); ++stage_index, width *= 2) {
      const auto module = parent->register_module(std::to_string(stage_index), std::make_shared<Module>());
      Stage& stage = stages_[stage_index];
      if (stage_index == 0) {
        stage.downsample = stem->register_module("0", Conv2d::make_patch_embedding(channel_count, width, 4));
        stage.norm = stem->register_module("1", std::make_shared<LayerNorm>(layer_context, width));
      } else {
        const auto downsample = module->register_module("downsample", std::make_shared<Module>());
        stage.norm = downsample->register_module("0", std::make_shared<LayerNorm>(layer_context, width / 2));
        stage.downsample =
            downsample->register_module("1", Conv2d::make_patch_embedding(width / 2, width, 2));
      }
      const auto blocks = module->register_module("blocks", std::make_shared<Module>());
      for (int block_index = 0; block_index < stage_depths[stage_index]; ++block_index)
        stage.blocks.push_back(blocks->register_module(
            std::to_string(block_index), std::make_shared<ConvNextBlock>(layer_context, width)));
    }
    norm_ = register_module("head", std::make_shared<Module>())
                ->register_module("norm", std::make_shared<LayerNorm>(layer_context, feature_count_));
    enable_stochastic_depth(layer_context, std::reduce(stage_depths.begin(), stage_depths.end()),
                            drop_path_rate);
  }

  at::Tensor forward(const at::Tensor& images) const override {
    return norm_->forward(global_average_pool(forward_feature_maps(images).back()));
  }

  std::vector<FeatureInfo> enable_feature_maps(int output_stride) override {
    freeze_parameters(*norm_);
    OutputStrideLimiter limiter(output_stride);
    std::vector<FeatureInfo> feature_info;
    for (const Stage& stage : stages_) {
      limiter.adjust_convolution(*stage.downsample);
      for (const auto& block : stage.blocks) limiter.adjust_convolution(block->depthwise_conv());
      feature_info.push_back({stage.downsample->options().out_channels, limiter.stride()});
    }
    return feature_info;
  }

  std::vector<at::Tensor> forward_feature_maps(const at::Tensor& images) const override {
    require_min_image_size(images, 32);
    const BranchScales scales = sample_branch_scales(images);
    int64_t block_index = 0;
    ResidualOutput hidden_state;
    std::vector<at::Tensor> feature_maps;
    for (const Stage& stage : stages_) {
      hidden_state.sum = hidden_state.output =
          feature_maps.empty()
              ? convolve_and_normalize(*stage.downsample, *stage.norm, images)
              : permute_to_nhwc(apply_downsampling(
                    *stage.downsample,
                    permute_to_nchw(stage.norm->forward_residual(hidden_state.sum, {}).output)));
      for (const auto& block : stage.blocks)
        hidden_state = block->forward(hidden_state, scales.get_scale(block_index++));
      feature_maps.push_back(permute_to_nchw(hidden_state.sum));
    }
    return feature_maps;
  }

  int64_t features() const override { return feature_count_; }

  StateDictMapping get_state_dict_mapping(WeightNaming naming) const override {
    if (naming == WeightNaming::timm) return {.classifier_name = "head.fc"};
    StateDictMapping mapping{
        "classifier.2", {{"stem.", "features.0."}, {"head.norm.", "classifier.0."}}, {{"layer_scale", 3}}};
    const StateDictMapping::PrefixMap block_prefixes{{"gamma", "layer_scale"},
                                                     {"conv_dw.", "block.0."},
                                                     {"norm.", "block.2."},
                                                     {"mlp.fc1.", "block.3."},
                                                     {"mlp.fc2.", "block.5."}};
    for (size_t stage_index = 0; stage_index < stage_depths.size(); ++stage_index) {
      mapping.prefix_map.emplace_back(fmt::format("stages.{}.downsample.", stage_index),
                                      fmt::format("features.{}.", 2 * stage_index));
      for (int block_index = 0; block_index < stage_depths[stage_index]; ++block_index) {
        mapping.add_nested_prefixes(fmt::format("stages.{}.blocks.{}.", stage_index, block_index),
                                    fmt::format("features.{}.{}.", 2 * stage_index + 1, block_index),
                                    block_prefixes);
      }
    }
    return mapping;
  }

 private:
  struct Stage {
    std::shared_ptr<LayerNorm> norm;
    std::shared_ptr<Conv2d> downsample;
    std::vector<std::shared_ptr<ConvNextBlock>> blocks;
  };

  int64_t feature_count_;
  std::array<Stage, stage_depths.size()> stages_;
  std::shared_ptr<LayerNorm> norm_;
};

}  // namespace

BackboneFactory make_convnext_factory(Options& options) {
  const int width = options.get<int>("width", 96, "the channel count of the first stage", {1, 1024});
  return [width, drop_path_rate = parse_drop_path_rate(options)](const LayerContext& layer_context,
                                                                 int channel_count) {
    return std::make_shared<ConvNext>(layer_context, channel_count, width, drop_path_rate);
  };
}

}  // namespace headrace
