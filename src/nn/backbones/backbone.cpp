#include "nn/backbones/backbone.hpp"

#include "core/error.hpp"
#include "distributed/torch_pch.hpp"

namespace headrace {

std::vector<FeatureInfo> Backbone::enable_feature_maps(int /*output_stride*/) {
  fail_input(
      "this task needs feature maps, which the backbone does not provide; use a ResNet, a MobileNetV3 or a "
      "ConvNeXt, or set backbone.weights to a model on Hugging Face");
}

void Backbone::enable_stochastic_depth(const LayerContext& layer_context, int64_t block_count,
                                       double max_rate) {
  if (max_rate == 0) return;
  sample_scales_ = [=, sampler = layer_context.stochastic_depth](const at::Tensor& images) {
    return sampler->sample_scales(images, block_count, max_rate);
  };
}

BranchScales Backbone::sample_branch_scales(const at::Tensor& images) const {
  return sample_scales_ && is_training() ? sample_scales_(images) : BranchScales();
}

void Backbone::require_min_image_size(const at::Tensor& images, int64_t min_size) {
  if (std::min(images.size(2), images.size(3)) >= min_size) return;
  fail_input(
      "the view size is {}x{} pixels, but the backbone needs a width and height of at least {}; use "
      "larger views",
      images.size(3), images.size(2), min_size);
}

}  // namespace headrace
