#pragma once

#include <functional>

#include "core/registry.hpp"
#include "nn/backbones/state_dict_mapping.hpp"
#include "nn/layers/layers.hpp"
#include "nn/layers/stochastic_depth.hpp"

namespace headrace {

/// The channel count and stride of one of a backbone's feature maps.
struct FeatureInfo {
  int64_t channel_count;
  int stride;
};

/// The base class of feature extractors. Parameters and buffers have timm's names.
class Backbone : public InitializedModule {
 public:
  /// Maps `images` [N, C, H, W] to pooled features [N, features()].
  virtual at::Tensor forward(const at::Tensor& images) const = 0;
  virtual int64_t features() const = 0;
  /// Configures the backbone for `forward_feature_maps` instead of `forward`, and describes the feature maps
  /// of the stages at strides 4, 8, 16 and 32. Layers after the last stage are frozen, and stages beyond
  /// `output_stride` use dilation instead of stride. Call it before weight initialization. Throws InputError
  /// if the backbone has no feature maps.
  virtual std::vector<FeatureInfo> enable_feature_maps(int output_stride);
  /// Returns each stage's feature map, as channels-last [N, C, H, W].
  virtual std::vector<at::Tensor> forward_feature_maps(const at::Tensor& /*images*/) const { return {}; }
  virtual StateDictMapping get_state_dict_mapping(WeightNaming /*naming*/) const { return {}; }
  /// Initializes the parameters that belong to the backbone itself instead of to one of its layers.
  void reset_parameters(PhiloxGenerator /*generator*/) override {}

 protected:
  /// Throws InputError if the height or width of `images` is less than `min_size`.
  static void require_min_image_size(const at::Tensor& images, int64_t min_size);
  /// Makes `sample_branch_scales` drop branches. The last of `block_count` blocks has the rate `max_rate`.
  void enable_stochastic_depth(const LayerContext& layer_context, int64_t block_count, double max_rate);
  /// Returns the factors of the residual branches for one forward pass.
  BranchScales sample_branch_scales(const at::Tensor& images) const;

 private:
  std::function<BranchScales(const at::Tensor& images)> sample_scales_;
};

/// Builds a backbone for images with `channel_count` channels.
using BackboneFactory =
    std::function<std::shared_ptr<Backbone>(const LayerContext& layer_context, int channel_count)>;

BackboneFactory make_resnet_factory(Options& options, std::array<int, 4> depths, bool use_bottleneck);
BackboneFactory make_convnext_factory(Options& options);
BackboneFactory make_mobilenet_factory(Options& options, bool is_large);

const Registry<BackboneFactory>& get_backbone_registry();

}  // namespace headrace
