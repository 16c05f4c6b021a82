#pragma once

// This header declares vision transformers (ViT), with timm's module structure and parameter names.

#include "image/annotation.hpp"
#include "nn/backbones/backbone.hpp"
#include "nn/layers/transformer_block.hpp"

namespace headrace {

/// DINOv2's variant has LayerScale, and resamples its position embedding without antialiasing.
enum class VitVariant { standard, dinov2 };

struct VitOptions {
  VitVariant variant;
  int width;
  int depth;
  int patch_size;
  int image_size;
  double drop_path_rate;
  std::optional<double> layer_scale;
};

class Vit : public Backbone {
 public:
  Vit(const LayerContext& layer_context, int channel_count, const VitOptions& options);

  void reset_parameters(PhiloxGenerator generator) override;
  at::Tensor forward(const at::Tensor& images) const override;
  int64_t features() const override { return options_.width; }
  StateDictMapping get_state_dict_mapping(WeightNaming naming) const override;

  int64_t patch_size() const { return options_.patch_size; }
  /// Returns the numbers of columns and rows of patches.
  Size get_grid_size(const at::Tensor& images) const {
    return {static_cast<int>(images.size(3) / patch_size()), static_cast<int>(images.size(2) / patch_size())};
  }
  /// Freezes the position embedding, which then starts from sines and cosines. Call it before weight
  /// initialization.
  void freeze_position_embedding();

  /// Returns the patches' tokens [N, patches, width] in row-major order, with their position embedding. Where
  /// the bool `mask` [N, patches] is true, `mask_token` replaces the patch. Both may be undefined.
  at::Tensor embed_patches(const at::Tensor& images, const at::Tensor& mask = {},
                           const at::Tensor& mask_token = {}) const;
  /// Returns the normalized outputs of the class token, followed by those of `patch_tokens` if
  /// `includes_patches` is true.
  at::Tensor encode_tokens(const at::Tensor& patch_tokens, bool includes_patches) const;

 private:
  at::Tensor interpolate_position_embedding(int64_t row_count, int64_t column_count) const;

  VitOptions options_;
  int64_t grid_size_;
  bool has_sincos_embedding_ = false;
  at::Tensor class_token_;
  at::Tensor position_embedding_;
  std::shared_ptr<Conv2d> patch_embedding_;
  std::vector<std::shared_ptr<TransformerBlock>> blocks_;
  std::shared_ptr<LayerNorm> norm_;
};

BackboneFactory make_vit_factory(Options& options, int width, VitVariant variant = VitVariant::standard);

}  // namespace headrace
