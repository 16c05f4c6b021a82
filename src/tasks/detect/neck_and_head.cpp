#include "tasks/detect/neck_and_head.hpp"

#include "distributed/torch_pch.hpp"

namespace headrace::detect {
namespace {

using yolo::BlockPtr;
using yolo::CspLayer;
using yolo::CspOptions;
using yolo::make_conv_norm_relu;
using yolo::scale_channels;

constexpr int64_t distance_bin_count = 17;

struct CspConfig {
  int64_t hidden_channels;
  int bottleneck_count;
};

struct Architecture {
  std::array<CspConfig, 4> neck_stages;  ///< The two top-down stages, and then the two bottom-up stages.
  int64_t head_channels;                 ///< At the finest level. Each next level has twice as many.
};

const Architecture& get_architecture(YoloNasSize size) {
  static constexpr std::array<Architecture, 3> architectures{
      {{{{{64, 2}, {48, 2}, {64, 2}, {64, 2}}}, 64},
       {{{{192, 2}, {64, 3}, {192, 2}, {256, 3}}}, 96},
       {{{{128, 4}, {128, 4}, {128, 4}, {256, 4}}}, 128}}};
  return architectures.at(static_cast<size_t>(size));
}

/// Upsamples a feature map by 2, with a transposed convolution of kernel size 2 and stride 2.
class TransposedConvUpsample : public InitializedModule {
 public:
  explicit TransposedConvUpsample(int64_t channel_count)
      : weight_(register_parameter("weight", at::empty({channel_count, channel_count, 2, 2}, at::kFloat,
                                                       at::MemoryFormat::ChannelsLast))),
        bias_(register_parameter("bias", at::zeros({channel_count}))) {}

  at::Tensor forward(const at::Tensor& input) const {
    return at::conv_transpose2d(input, weight_, bias_, /*stride=*/2);
  }

  void reset_parameters(PhiloxGenerator generator) override {
    fill_normal(weight_, yolo::compute_init_std(weight_.size(0)), generator);
  }

 private:
  at::Tensor weight_;
  at::Tensor bias_;
};

}  // namespace

/// Fuses three feature maps, each twice the size of the previous one, at the size of the middle one.
class Neck::UpStage : public torch::nn::Module {
 public:
  UpStage(const LayerContext& layer_context, std::array<int64_t, 3> in_channels, int64_t out_channels,
          CspConfig csp)
      : coarse_conv_(
            register_module("coarse", make_conv_norm_relu(layer_context, in_channels[0], out_channels, 1))),
        upsample_(register_module("enlarge", std::make_shared<TransposedConvUpsample>(out_channels))),
        middle_conv_(
            register_module("middle", make_conv_norm_relu(layer_context, in_channels[1], out_channels, 1))),
        fine_conv_(
            register_module("fine", make_conv_norm_relu(layer_context, in_channels[2], out_channels, 1))),
        downsample_(
            register_module("shrink", make_conv_norm_relu(layer_context, out_channels, out_channels, 3, 2))),
        fusion_conv_(
            register_module("merge", make_conv_norm_relu(layer_context, 3 * out_channels, out_channels, 1))),
        csp_(register_module(
            "csp", std::make_shared<CspLayer>(
                       layer_context,
                       CspOptions{out_channels, out_channels, csp.hidden_channels, csp.bottleneck_count}))) {}

  /// Returns the channel-reduced coarse feature map, which the bottom-up path reuses, and the fused one.
  std::pair<at::Tensor, at::Tensor> forward(const at::Tensor& coarse_map, const at::Tensor& middle,
                                            const at::Tensor& fine_map) const {
    const at::Tensor reduced_map = coarse_conv_->forward(coarse_map);
    const at::Tensor concatenated_maps =
        at::cat({upsample_->forward(reduced_map), middle_conv_->forward(middle),
                 downsample_->forward(fine_conv_->forward(fine_map))},
                1);
    return {reduced_map, csp_->forward(fusion_conv_->forward(concatenated_maps))};
  }

 private:
  BlockPtr coarse_conv_;
  std::shared_ptr<TransposedConvUpsample> upsample_;
  BlockPtr middle_conv_;
  BlockPtr fine_conv_;
  BlockPtr downsample_;
  BlockPtr fusion_conv_;
  std::shared_ptr<CspLayer> csp_;
};

/// Fuses a feature map with one of half its size and the same channel count.
class Neck::DownStage : public torch::nn::Module {
 public:
  DownStage(const LayerContext& layer_context, int64_t in_channels, int64_t out_channels, CspConfig csp)
      : downsample_(
            register_module("shrink", make_conv_norm_relu(layer_context, in_channels, in_channels, 3, 2))),
        csp_(register_module(
            "csp", std::make_shared<CspLayer>(layer_context,
                                              CspOptions{2 * in_channels, out_channels, csp.hidden_channels,
                                                         csp.bottleneck_count, false}))) {}

  at::Tensor forward(const at::Tensor& fine_map, const at::Tensor& coarse_map) const {
    return csp_->forward(at::cat({downsample_->forward(fine_map), coarse_map}, 1));
  }

 private:
  BlockPtr downsample_;
  std::shared_ptr<CspLayer> csp_;
};

Neck::Neck(const LayerContext& layer_context, const std::vector<int64_t>& in_channels, YoloNasSize size,
           double width_multiplier)
    : size_(size),
      out_channels_{scale_channels(96, width_multiplier), scale_channels(192, width_multiplier),
                    scale_channels(384, width_multiplier)} {
  const auto [fine_channels, middle_channels, coarse_channels] = out_channels_;
  std::array<CspConfig, 4> stages = get_architecture(size).neck_stages;
  for (CspConfig& stage : stages)
    stage.hidden_channels = scale_channels(stage.hidden_channels, width_multiplier);
  up_stages_ = {
      register_module("up1", std::make_shared<UpStage>(
                                 layer_context, std::array{in_channels[3], in_channels[2], in_channels[1]},
                                 middle_channels, stages[0])),
      register_module("up2", std::make_shared<UpStage>(
                                 layer_context, std::array{middle_channels, in_channels[1], in_channels[0]},
                                 fine_channels, stages[1]))};
  down_stages_ = {register_module("down1", std::make_shared<DownStage>(layer_context, fine_channels,
                                                                       middle_channels, stages[2])),
                  register_module("down2", std::make_shared<DownStage>(layer_context, middle_channels,
                                                                       coarse_channels, stages[3]))};
}

std::vector<at::Tensor> Neck::forward(const std::vector<at::Tensor>& feature_maps) const {
  const auto [coarse_skip, fused_map] =
      up_stages_[0]->forward(feature_maps[3], feature_maps[2], feature_maps[1]);
  const auto [middle_skip, fine_map] = up_stages_[1]->forward(fused_map, feature_maps[1], feature_maps[0]);
  const at::Tensor middle = down_stages_[0]->forward(fine_map, middle_skip);
  return {fine_map, middle, down_stages_[1]->forward(middle, coarse_skip)};
}

Head::Head(const LayerContext& layer_context, const Neck& neck, int64_t class_count,
           double width_multiplier) {
  // The biases initialize each class score to 0.01 and each edge distance to about two strides. Uniform bins
  // would yield eight strides, and small objects would then have too low an IoU with any prediction to be
  // learned.
  const at::Tensor class_bias = at::full({class_count}, -std::log(99.0));
  const at::Tensor distance_bias = (at::arange(distance_bin_count, at::kFloat) * -0.4).repeat({4});
  for (const int64_t in_channels : neck.out_channels()) {
    const int64_t hidden_channels =
        scale_channels(get_architecture(neck.size()).head_channels << level_heads_.size(), width_multiplier);
    const auto level_module =
        register_module(std::to_string(level_heads_.size()), std::make_shared<Module>());
    const auto make_branch = [&](const char* block_name, const char* output_name, const at::Tensor& bias) {
      const auto output =
          std::make_shared<Conv2d>(Conv2dOptions{.in_channels = hidden_channels,
                                                 .out_channels = bias.numel(),
                                                 .has_bias = true,
                                                 .init_std = yolo::compute_init_std(hidden_channels)});
      output->bias().detach().copy_(bias);
      return Branch{level_module->register_module(
                        block_name, make_conv_norm_relu(layer_context, hidden_channels, hidden_channels, 3)),
                    level_module->register_module(output_name, output)};
    };
    level_heads_.push_back({level_module->register_module(
                                "stem", make_conv_norm_relu(layer_context, in_channels, hidden_channels, 1)),
                            make_branch("classes", "classifier", class_bias),
                            make_branch("distances", "regressor", distance_bias)});
  }
}

std::vector<LevelOutputs> Head::forward(const std::vector<at::Tensor>& feature_maps) const {
  std::vector<LevelOutputs> levels;
  levels.reserve(level_heads_.size());
  for (const LevelHead& level_head : level_heads_) {
    const at::Tensor stem_output = level_head.stem->forward(feature_maps[levels.size()]);
    levels.push_back(
        {level_head.class_branch.forward(stem_output), level_head.distance_branch.forward(stem_output)});
  }
  return levels;
}

}  // namespace headrace::detect
