// This file implements MobileNetV3, with timm's module structure and parameter names.

#include <fmt/core.h>

#include "distributed/torch_pch.hpp"
#include "nn/backbones/backbone.hpp"
#include "nn/backbones/output_stride.hpp"
#include "nn/layers/conv_norm.hpp"

namespace headrace {
namespace {

struct BlockConfig {
  int stage_index;
  int kernel_size;
  int expanded_channels;
  int out_channels;
  int stride;
  bool use_squeeze_excitation;
  bool use_hardswish;
};

struct MobileNetConfig {
  std::vector<BlockConfig> blocks;
  int feature_count;
};

// Returns the architecture table from Howard et al., "Searching for MobileNetV3".
MobileNetConfig get_mobilenet_config(bool is_large) {
  if (!is_large) {
    return {{{0, 3, 16, 16, 2, true, false},
             {1, 3, 72, 24, 2, false, false},
             {1, 3, 88, 24, 1, false, false},
             {2, 5, 96, 40, 2, true, true},
             {2, 5, 240, 40, 1, true, true},
             {2, 5, 240, 40, 1, true, true},
             {3, 5, 120, 48, 1, true, true},
             {3, 5, 144, 48, 1, true, true},
             {4, 5, 288, 96, 2, true, true},
             {4, 5, 576, 96, 1, true, true},
             {4, 5, 576, 96, 1, true, true}},
            1024};
  }
  return {{{0, 3, 16, 16, 1, false, false},
           {1, 3, 64, 24, 2, false, false},
           {1, 3, 72, 24, 1, false, false},
           {2, 5, 72, 40, 2, true, false},
           {2, 5, 120, 40, 1, true, false},
           {2, 5, 120, 40, 1, true, false},
           {3, 3, 240, 80, 2, false, true},
           {3, 3, 200, 80, 1, false, true},
           {3, 3, 184, 80, 1, false, true},
           {3, 3, 184, 80, 1, false, true},
           {4, 3, 480, 112, 1, true, true},
           {4, 3, 672, 112, 1, true, true},
           {5, 5, 672, 160, 2, true, true},
           {5, 5, 960, 160, 1, true, true},
           {5, 5, 960, 160, 1, true, true}},
          1280};
}

// Returns a quarter of `channel_count`, rounded to the nearest multiple of 8 that is at most 10% smaller.
int64_t compute_squeeze_channels(int64_t channel_count) {
  const int64_t quarter = channel_count / 4;
  const int64_t rounded_channels = std::max<int64_t>((quarter + 4) / 8 * 8, 8);
  return 10 * rounded_channels < 9 * quarter ? rounded_channels + 8 : rounded_channels;
}

/// Maps the layers of `unit`, under `native_prefix`, to torchvision's children 0 and 1 of `external_prefix`.
void map_to_torchvision(const ConvNorm& conv_norm, StateDictMapping& mapping,
                        const std::string& native_prefix, const std::string& external_prefix) {
  mapping.add_nested_prefixes(native_prefix, external_prefix,
                              {{conv_norm.conv_name + ".", "0."}, {conv_norm.norm_name + ".", "1."}});
}

Conv2dOptions make_pointwise_options(int64_t in_channels, int64_t out_channels, bool has_bias = false) {
  return {.in_channels = in_channels, .out_channels = out_channels, .has_bias = has_bias};
}

class InvertedResidual : public torch::nn::Module {
 public:
  InvertedResidual(const LayerContext& layer_context, int64_t in_channels, const BlockConfig& config)
      : activation_(config.use_hardswish ? Activation::hardswish : Activation::relu),
        has_residual_(config.stride == 1 && in_channels == config.out_channels) {
    const auto add_layer = [&](const char* name, const Conv2dOptions& conv_options) {
      layers_.emplace_back(*this, layer_context, name, fmt::format("bn{}", layers_.size() + 1),
                           std::make_shared<Conv2d>(conv_options));
    };
    const int64_t width = config.expanded_channels;
    if (width != in_channels) add_layer("conv_pw", make_pointwise_options(in_channels, width));
    add_layer("conv_dw", {width, width, config.kernel_size, config.stride, config.kernel_size / 2, width});
    if (config.use_squeeze_excitation) {
      const auto squeeze_excitation = register_module("se", std::make_shared<Module>());
      se_reduce_ = squeeze_excitation->register_module(
          "conv_reduce",
          std::make_shared<Conv2d>(make_pointwise_options(width, compute_squeeze_channels(width), true)));
      se_expand_ = squeeze_excitation->register_module(
          "conv_expand",
          std::make_shared<Conv2d>(make_pointwise_options(compute_squeeze_channels(width), width, true)));
    }
    add_layer(width != in_channels ? "conv_pwl" : "conv_pw",
              make_pointwise_options(width, config.out_channels));
  }

  at::Tensor forward(const at::Tensor& input, const at::Tensor& branch_scale) const {
    at::Tensor feature_maps = input;
    for (size_t layer_index = 0; layer_index + 1 < layers_.size(); ++layer_index)
      feature_maps = layers_[layer_index].forward(feature_maps, activation_);
    if (se_reduce_)
      feature_maps = feature_maps *
                     at::hardsigmoid(se_expand_->forward_as_linear(at::relu(
                                         se_reduce_->forward_as_linear(global_average_pool(feature_maps)))))
                         .unsqueeze(2)
                         .unsqueeze(3);
    if (!has_residual_) return layers_.back().forward(feature_maps, Activation::none);
    return layers_.back().forward(feature_maps, Activation::none, input, branch_scale);
  }

  int64_t get_out_channels() const { return layers_.back().convolution->options().out_channels; }

  void limit_output_stride(OutputStrideLimiter& limiter) const {
    for (const ConvNorm& layer : layers_) limiter.adjust_convolution(*layer.convolution);
  }

  void add_key_mappings(StateDictMapping& mapping, const std::string& native_prefix,
                        const std::string& external_prefix) const {
    int external_index = 0;
    const auto make_next_prefix = [&] {
      return fmt::format("{}block.{}.", external_prefix, external_index++);
    };
    for (const ConvNorm& layer : layers_) {
      if (se_reduce_ && &layer == &layers_.back())
        mapping.add_nested_prefixes(native_prefix + "se.", make_next_prefix(),
                                    {{"conv_reduce.", "fc1."}, {"conv_expand.", "fc2."}});
      map_to_torchvision(layer, mapping, native_prefix, make_next_prefix());
    }
  }

 private:
  Activation activation_;
  bool has_residual_;
  std::vector<ConvNorm> layers_;
  std::shared_ptr<Conv2d> se_reduce_;
  std::shared_ptr<Conv2d> se_expand_;
};

class MobileNet : public Backbone {
 public:
  MobileNet(const LayerContext& layer_context, int channel_count, const MobileNetConfig& config,
            double drop_path_rate)
      : feature_count_(config.feature_count),
        stem_(*this, layer_context, "conv_stem", "bn1", std::make_shared<Conv2d>(channel_count, 16, 3, 2)) {
    const auto parent = register_module("blocks", std::make_shared<Module>());
    std::shared_ptr<Module> stage;
    int64_t width = 16;
    for (const BlockConfig& block_config : config.blocks) {
      if (std::ssize(parent->children()) == block_config.stage_index)
        stage = parent->register_module(std::to_string(block_config.stage_index), std::make_shared<Module>());
      if (block_config.stride > 1) stage_end_blocks_.emplace_back();
      const std::string module_name = std::to_string(stage->children().size());
      blocks_.emplace_back(fmt::format("blocks.{}.{}.", block_config.stage_index, module_name),
                           stage->register_module(module_name, std::make_shared<InvertedResidual>(
                                                                   layer_context, width, block_config)));
      if (!stage_end_blocks_.empty()) stage_end_blocks_.back() = blocks_.back().second.get();
      width = block_config.out_channels;
    }
    const std::string module_name = std::to_string(parent->children().size());
    last_layer_prefix_ = fmt::format("blocks.{}.0.", module_name);
    last_layer_.emplace(*parent->register_module(module_name, std::make_shared<Module>())
                             ->register_module("0", std::make_shared<Module>()),
                        layer_context, "conv", "bn1",
                        std::make_shared<Conv2d>(make_pointwise_options(width, 6 * width)));
    head_ = register_module(
        "conv_head", std::make_shared<Conv2d>(make_pointwise_options(6 * width, feature_count_, true)));
    enable_stochastic_depth(layer_context, std::ssize(blocks_), drop_path_rate);
  }

  at::Tensor forward(const at::Tensor& images) const override {
    return at::hardswish(head_->forward_as_linear(global_average_pool(
        last_layer_->forward(forward_feature_maps(images).back(), Activation::hardswish))));
  }

  std::vector<FeatureInfo> enable_feature_maps(int output_stride) override {
    freeze_parameters(*last_layer_->convolution);
    freeze_parameters(*last_layer_->norm);
    freeze_parameters(*head_);
    OutputStrideLimiter limiter(output_stride);
    limiter.adjust_convolution(*stem_.convolution);
    std::vector<FeatureInfo> feature_info;
    for (const auto& [key_prefix, block] : blocks_) {
      block->limit_output_stride(limiter);
      if (is_stage_end(*block)) feature_info.push_back({block->get_out_channels(), limiter.stride()});
    }
    return feature_info;
  }

  std::vector<at::Tensor> forward_feature_maps(const at::Tensor& images) const override {
    at::Tensor output = stem_.forward(images, Activation::hardswish);
    std::vector<at::Tensor> feature_maps;
    const BranchScales scales = sample_branch_scales(images);
    for (int64_t block_index = 0; const auto& [key_prefix, block] : blocks_) {
      output = block->forward(output, scales.get_scale(block_index++));
      if (is_stage_end(*block)) feature_maps.push_back(output);
    }
    return feature_maps;
  }

  int64_t features() const override { return feature_count_; }

  StateDictMapping get_state_dict_mapping(WeightNaming naming) const override {
    if (naming == WeightNaming::timm) return {.classifier_name = "classifier"};
    StateDictMapping mapping{
        "classifier.3", {{"conv_head.", "classifier.0."}}, {{"classifier.0.weight", 2}}, 1e-3};
    map_to_torchvision(stem_, mapping, "", "features.0.");
    size_t external_index = 1;
    for (const auto& [key_prefix, block] : blocks_)
      block->add_key_mappings(mapping, key_prefix, fmt::format("features.{}.", external_index++));
    map_to_torchvision(*last_layer_, mapping, last_layer_prefix_,
                       fmt::format("features.{}.", external_index));
    return mapping;
  }

 private:
  bool is_stage_end(const InvertedResidual& block) const {
    return std::ranges::count(stage_end_blocks_, &block) > 0;
  }

  int64_t feature_count_;
  ConvNorm stem_;
  std::vector<std::pair<std::string, std::shared_ptr<InvertedResidual>>> blocks_;
  std::vector<const InvertedResidual*> stage_end_blocks_;  ///< The last block at each stride of 4 or more.
  std::optional<ConvNorm> last_layer_;
  std::string last_layer_prefix_;
  std::shared_ptr<Conv2d> head_;
};

}  // namespace

BackboneFactory make_mobilenet_factory(Options& options, bool is_large) {
  return [is_large, drop_path_rate = parse_drop_path_rate(options)](const LayerContext& layer_context,
                                                                    int channel_count) {
    return std::make_shared<MobileNet>(layer_context, channel_count, get_mobilenet_config(is_large),
                                       drop_path_rate);
  };
}

}  // namespace headrace
