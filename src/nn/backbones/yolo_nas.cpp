#include "nn/backbones/yolo_nas.hpp"

#include "core/error.hpp"
#include "distributed/torch_pch.hpp"
#include "nn/layers/yolo_blocks.hpp"

namespace headrace {
namespace {

using yolo::BlockPtr;
using yolo::scale_channels;

struct StageConfig {
  int64_t out_channels;
  int64_t hidden_channels;
  int bottleneck_count;
  bool concatenates_intermediates = false;
};

constexpr int64_t stem_channels = 48;
/// Indexed by `YoloNasSize`.
constexpr std::array<std::array<StageConfig, 4>, 3> stage_tables{
    {{{{96, 32, 2}, {192, 64, 3}, {384, 96, 5}, {768, 192, 2}}},
     {{{96, 64, 2, true}, {192, 128, 3, true}, {384, 256, 5, true}, {768, 384, 2}}},
     {{{96, 96, 2, true}, {192, 128, 3, true}, {384, 256, 5, true}, {768, 512, 2, true}}}}};

class YoloNas : public Backbone {
 public:
  YoloNas(const LayerContext& layer_context, int channel_count, YoloNasSize size, double width_multiplier)
      : size_(size) {
    const auto& stage_configs = stage_tables.at(static_cast<size_t>(size));
    int64_t in_channels = scale_channels(stem_channels, width_multiplier);
    stem_ =
        register_module("stem", yolo::make_qa_rep_vgg_block(layer_context, channel_count, in_channels, 2));
    const auto module_list = register_module("stages", std::make_shared<Module>());
    for (const StageConfig& config : stage_configs) {
      const int64_t out_channels = scale_channels(config.out_channels, width_multiplier);
      const yolo::CspOptions csp_options{out_channels,
                                         out_channels,
                                         scale_channels(config.hidden_channels, width_multiplier),
                                         config.bottleneck_count,
                                         /*use_rep_vgg=*/true,
                                         config.concatenates_intermediates};
      const auto stage =
          module_list->register_module(std::to_string(stages_.size()), std::make_shared<Module>());
      feature_info_.push_back({out_channels, 4 << stages_.size()});
      stages_.push_back(
          {stage->register_module("shrink",
                                  yolo::make_qa_rep_vgg_block(layer_context, in_channels, out_channels, 2)),
           stage->register_module("csp", std::make_shared<yolo::CspLayer>(layer_context, csp_options))});
      in_channels = out_channels;
    }
    const int64_t spp_channels = scale_channels(stage_configs.back().out_channels / 2, width_multiplier);
    const auto spp_module = register_module("pyramid", std::make_shared<Module>());
    spp_input_conv_ = spp_module->register_module(
        "entry", yolo::make_conv_norm_relu(layer_context, in_channels, spp_channels, 1));
    spp_output_conv_ = spp_module->register_module(
        "merge", yolo::make_conv_norm_relu(layer_context, 4 * spp_channels, in_channels, 1));
  }

  at::Tensor forward(const at::Tensor& images) const override {
    return global_average_pool(forward_feature_maps(images).back());
  }
  int64_t features() const override { return feature_info_.back().channel_count; }
  YoloNasSize size() const { return size_; }

  std::vector<FeatureInfo> enable_feature_maps(int output_stride) override {
    if (output_stride != feature_info_.back().stride) {
      fail_input("the task needs an output stride of {}, but YOLO-NAS supports only 32; use another backbone",
                 output_stride);
    }
    return feature_info_;
  }

  std::vector<at::Tensor> forward_feature_maps(const at::Tensor& images) const override {
    std::vector<at::Tensor> feature_maps;
    at::Tensor output = stem_->forward(images);
    for (const auto& [downsample, csp] : stages_)
      output = feature_maps.emplace_back(csp->forward(downsample->forward(output)));
    // Three consecutive 5x5 max poolings equal parallel ones of size 5, 9 and 13 (SPPF).
    std::vector pooled_maps{spp_input_conv_->forward(output)};
    while (pooled_maps.size() < 4)
      pooled_maps.push_back(at::max_pool2d(pooled_maps.back(), {5, 5}, {1, 1}, {2, 2}));
    feature_maps.back() = spp_output_conv_->forward(at::cat(pooled_maps, 1));
    return feature_maps;
  }

 private:
  struct Stage {
    BlockPtr downsample;
    std::shared_ptr<yolo::CspLayer> csp;
  };

  YoloNasSize size_;
  BlockPtr stem_;
  std::vector<Stage> stages_;
  std::vector<FeatureInfo> feature_info_;
  BlockPtr spp_input_conv_;
  BlockPtr spp_output_conv_;
};

}  // namespace

BackboneFactory make_yolo_nas_factory(Options& options, YoloNasSize size) {
  const double width_multiplier =
      options.get<double>("width", 1, "the multiplier of every layer's channel count", {0.01, 4});
  return [size, width_multiplier](const LayerContext& layer_context, int channel_count) {
    return std::make_shared<YoloNas>(layer_context, channel_count, size, width_multiplier);
  };
}

YoloNasSize get_yolo_nas_size(const Backbone& backbone) {
  const auto* yolo_nas = dynamic_cast<const YoloNas*>(&backbone);
  return yolo_nas != nullptr ? yolo_nas->size() : YoloNasSize::small;
}

}  // namespace headrace
