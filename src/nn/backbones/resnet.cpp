// This file implements ResNets, with torchvision's module structure and parameter names.

#include <numeric>

#include "distributed/torch_pch.hpp"
#include "nn/backbones/backbone.hpp"
#include "nn/backbones/output_stride.hpp"
#include "nn/layers/conv_norm.hpp"

namespace headrace {
namespace {

struct ResNetOptions {
  std::array<int, 4> depths;
  bool use_bottleneck;
  int width;
  bool use_small_stem;
  bool zero_init_residual;
  double drop_path_rate;
};

class ResidualBlock : public torch::nn::Module {
 public:
  ResidualBlock(const LayerContext& layer_context, const ResNetOptions& options, int64_t in_channels,
                int64_t width, int64_t stride)
      : out_channels_(options.use_bottleneck ? 4 * width : width) {
    const auto add_layer = [&](int64_t layer_in_channels, int64_t layer_out_channels, int64_t kernel_size,
                               int64_t layer_stride, double norm_weight) {
      const std::string suffix = std::to_string(layers_.size() + 1);
      layers_.emplace_back(
          *this, layer_context, "conv" + suffix, "bn" + suffix,
          std::make_shared<Conv2d>(layer_in_channels, layer_out_channels, kernel_size, layer_stride),
          norm_weight);
    };
    if (options.use_bottleneck) add_layer(in_channels, width, 1, 1, 1);
    add_layer(options.use_bottleneck ? width : in_channels, width, 3, stride, 1);
    add_layer(width, out_channels_, options.use_bottleneck ? 1 : 3, 1, options.zero_init_residual ? 0 : 1);

    if (stride != 1 || in_channels != out_channels_) {
      const auto parent = register_module("downsample", std::make_shared<Module>());
      shortcut_.emplace(*parent, layer_context, "0", "1",
                        std::make_shared<Conv2d>(in_channels, out_channels_, 1, stride));
    }
  }

  int64_t out_channels() const { return out_channels_; }

  void limit_output_stride(OutputStrideLimiter& limiter) const {
    if (shortcut_) OutputStrideLimiter(limiter).adjust_convolution(*shortcut_->convolution);
    for (const ConvNorm& layer : layers_) limiter.adjust_convolution(*layer.convolution);
  }

  DualOutput forward(const DualOutput& input, const at::Tensor& branch_scale) const {
    at::Tensor branch = input.first;
    for (size_t layer_index = 0; layer_index + 1 < layers_.size(); ++layer_index)
      branch = layers_[layer_index].forward(branch, Activation::relu);
    const at::Tensor residual = shortcut_ ? shortcut_->forward(input.second, Activation::none) : input.second;
    return layers_.back().forward_dual(branch, residual, branch_scale);
  }

 private:
  int64_t out_channels_;
  std::vector<ConvNorm> layers_;
  std::optional<ConvNorm> shortcut_;
};

class ResNet : public Backbone {
 public:
  ResNet(const LayerContext& layer_context, int channel_count, const ResNetOptions& options)
      : has_max_pool_(!options.use_small_stem),
        feature_count_(options.width),
        stem_(*this, layer_context, "conv1", "bn1",
              std::make_shared<Conv2d>(channel_count, feature_count_, has_max_pool_ ? 7 : 3,
                                       has_max_pool_ ? 2 : 1)) {
    for (int stage_index = 0; stage_index < 4; ++stage_index) {
      const auto parent =
          register_module("layer" + std::to_string(stage_index + 1), std::make_shared<Module>());
      for (int block_index = 0; block_index < options.depths[stage_index]; ++block_index) {
        const int stride = stage_index > 0 && block_index == 0 ? 2 : 1;
        const auto block = std::make_shared<ResidualBlock>(layer_context, options, feature_count_,
                                                           options.width << stage_index, stride);
        stages_[stage_index].push_back(parent->register_module(std::to_string(block_index), block));
        feature_count_ = block->out_channels();
      }
    }
    enable_stochastic_depth(layer_context, std::reduce(options.depths.begin(), options.depths.end()),
                            options.drop_path_rate);
  }

  at::Tensor forward(const at::Tensor& images) const override {
    return global_average_pool(forward_feature_maps(images).back());
  }

  std::vector<FeatureInfo> enable_feature_maps(int output_stride) override {
    OutputStrideLimiter limiter(output_stride, has_max_pool_ ? 4 : 1);
    std::vector<FeatureInfo> feature_info;
    for (const auto& stage : stages_) {
      for (const auto& block : stage) block->limit_output_stride(limiter);
      feature_info.push_back({stage.back()->out_channels(), limiter.stride()});
    }
    return feature_info;
  }

  std::vector<at::Tensor> forward_feature_maps(const at::Tensor& images) const override {
    DualOutput output = has_max_pool_ ? stem_.norm->forward_max_pool(stem_.convolution->forward(images))
                                      : stem_.forward_dual(images);
    const BranchScales scales = sample_branch_scales(images);
    int64_t block_index = 0;
    std::vector<at::Tensor> feature_maps;
    for (const auto& stage : stages_) {
      for (const auto& block : stage) output = block->forward(output, scales.get_scale(block_index++));
      feature_maps.push_back(output.first);
    }
    return feature_maps;
  }

  int64_t features() const override { return feature_count_; }

 private:
  bool has_max_pool_;
  int64_t feature_count_;
  ConvNorm stem_;
  std::array<std::vector<std::shared_ptr<ResidualBlock>>, 4> stages_;
};

}  // namespace

BackboneFactory make_resnet_factory(Options& options, std::array<int, 4> depths, bool use_bottleneck) {
  const ResNetOptions resnet_options{
      depths,
      use_bottleneck,
      options.get<int>("width", 64, "the channel count of the first stage", {1, 1024}),
      options.get_choice(
          "stem", "standard", {"standard", "small"},
          "standard is 7x7 with stride 2 and max pooling; small is 3x3, for images of about 32 pixels") ==
          "small",
      options.get<bool>("zero_init_residual", false,
                        "zero-initialize the last batch norm weight of each residual branch"),
      parse_drop_path_rate(options)};
  return [resnet_options](const LayerContext& layer_context, int channel_count) {
    return std::make_shared<ResNet>(layer_context, channel_count, resnet_options);
  };
}

}  // namespace headrace
