#include "nn/backbones/vit.hpp"

#include "core/error.hpp"
#include "distributed/torch_pch.hpp"
#include "nn/layers/segmentation_ops.hpp"

namespace headrace {
namespace {

constexpr int head_width = 64;

/// Adds the names of `depth` blocks, whose external names start with `block_name_prefix` and their index.
StateDictMapping add_block_prefixes(StateDictMapping mapping, int depth, std::string_view block_name_prefix,
                                    const StateDictMapping::PrefixMap& child_prefixes) {
  for (int index = 0; index < depth; ++index) {
    mapping.add_nested_prefixes(fmt::format("blocks.{}.", index),
                                fmt::format("{}{}.", block_name_prefix, index), child_prefixes);
  }
  return mapping;
}

}  // namespace

Vit::Vit(const LayerContext& layer_context, int channel_count, const VitOptions& options)
    : options_(options),
      grid_size_(options.image_size / options.patch_size),
      class_token_(register_parameter("cls_token", at::zeros({1, 1, options.width}))),
      position_embedding_(
          register_parameter("pos_embed", at::zeros({1, 1 + grid_size_ * grid_size_, options.width}))) {
  patch_embedding_ = register_module("patch_embed", std::make_shared<Module>())
                         ->register_module("proj", Conv2d::make_patch_embedding(channel_count, options.width,
                                                                                options.patch_size));
  const auto parent = register_module("blocks", std::make_shared<Module>());
  for (int block_index = 0; block_index < options.depth; ++block_index) {
    blocks_.push_back(parent->register_module(
        std::to_string(block_index),
        std::make_shared<TransformerBlock>(layer_context, options.width, options.width / head_width,
                                           options.layer_scale)));
  }
  norm_ = register_module("norm", std::make_shared<LayerNorm>(layer_context, options.width));
  enable_stochastic_depth(layer_context, options.depth, options.drop_path_rate);
}

void Vit::freeze_position_embedding() {
  position_embedding_.set_requires_grad(false);
  has_sincos_embedding_ = true;
}

void Vit::reset_parameters(PhiloxGenerator generator) {
  if (has_sincos_embedding_) {
    position_embedding_.slice(1, 1).copy_(
        make_sincos_embedding(grid_size_, grid_size_, options_.width, at::kCPU));
  } else {
    fill_normal(position_embedding_, small_init_std, generator);
  }
}

at::Tensor Vit::forward(const at::Tensor& images) const {
  return encode_tokens(embed_patches(images), /*includes_patches=*/false).squeeze(1);
}

at::Tensor Vit::embed_patches(const at::Tensor& images, const at::Tensor& mask,
                              const at::Tensor& mask_token) const {
  require_min_image_size(images, options_.patch_size);
  const at::Tensor patches = patch_embedding_->forward(images);
  const at::Tensor tokens = patches.flatten(2).mT();
  return (mask.defined() ? at::where(mask.unsqueeze(2), mask_token, tokens) : tokens) +
         interpolate_position_embedding(patches.size(2), patches.size(3));
}

at::Tensor Vit::encode_tokens(const at::Tensor& patch_tokens, bool includes_patches) const {
  const at::Tensor class_tokens =
      (class_token_ + position_embedding_.narrow(1, 0, 1)).expand({patch_tokens.size(0), 1, options_.width});
  Tokens tokens{at::cat({class_tokens, patch_tokens}, 1)};
  const BranchScales scales = sample_branch_scales(patch_tokens);
  for (int index = 0; index < options_.depth; ++index) {
    const bool outputs_all_tokens = includes_patches || index + 1 < options_.depth;
    tokens = blocks_[index]->forward(tokens, outputs_all_tokens ? std::nullopt : std::optional<int64_t>(1),
                                     scales.get_scale(index, 0), scales.get_scale(index, 1));
  }
  return norm_->forward(add_branch(tokens.residual, tokens.branch));
}

StateDictMapping Vit::get_state_dict_mapping(WeightNaming naming) const {
  const bool is_dinov2 = options_.variant == VitVariant::dinov2;
  if (naming == WeightNaming::transformers && is_dinov2) {
    return add_block_prefixes({"classifier",
                               {{"cls_token", "embeddings.cls_token"},
                                {"pos_embed", "embeddings.position_embeddings"},
                                {"patch_embed.proj.", "embeddings.patch_embeddings.projection."},
                                {"norm.", "layernorm."}}},
                              options_.depth, "encoder.layer.",
                              {{"attn.qkv.", "attention.attention.qkv."},
                               {"attn.proj.", "attention.output.dense."},
                               {"ls1.gamma", "layer_scale1.lambda1"},
                               {"ls2.gamma", "layer_scale2.lambda1"},
                               {"", ""}});
  }
  if (naming != WeightNaming::torchvision || is_dinov2) return {.classifier_name = "head"};
  return add_block_prefixes({"heads.head",
                             {{"cls_token", "class_token"},
                              {"pos_embed", "encoder.pos_embedding"},
                              {"patch_embed.proj.", "conv_proj."},
                              {"norm.", "encoder.ln."}}},
                            options_.depth, "encoder.layers.encoder_layer_",
                            {{"norm1.", "ln_1."},
                             {"attn.qkv.", "self_attention.in_proj_"},
                             {"attn.proj.", "self_attention.out_proj."},
                             {"norm2.", "ln_2."},
                             {"mlp.fc1.", "mlp.0."},
                             {"mlp.fc2.", "mlp.3."}});
}

// For sizes other than `image_size`, the embedding is resampled as in timm, or in transformers for DINOv2.
at::Tensor Vit::interpolate_position_embedding(int64_t row_count, int64_t column_count) const {
  at::Tensor patch_positions = position_embedding_.narrow(1, 1, grid_size_ * grid_size_);
  if (row_count == grid_size_ && column_count == grid_size_) return patch_positions;
  return resize_feature_maps(patch_positions.mT().unflatten(2, {grid_size_, grid_size_}), row_count,
                             column_count,
                             options_.variant == VitVariant::dinov2 ? UpsampleMode::bicubic
                                                                    : UpsampleMode::antialiased_bicubic)
      .flatten(2)
      .mT();
}

BackboneFactory make_vit_factory(Options& options, int width, VitVariant variant) {
  const bool is_dinov2 = variant == VitVariant::dinov2;
  VitOptions vit_options{
      variant,
      width,
      options.get<int>("depth", 12, "the number of transformer blocks", {1, 256}),
      options.get<int>("patch", is_dinov2 ? 14 : 16, "the patch size, in pixels", {1, 256}),
      options.get<int>("image_size", is_dinov2 ? 518 : 224,
                       "the image size of the position embedding, which is resampled for other sizes",
                       {1, 4096}),
      parse_drop_path_rate(options)};
  if (is_dinov2)
    vit_options.layer_scale = options.get<double>("layer_scale", 1e-5, "LayerScale's initial value", {0});
  if (vit_options.image_size % vit_options.patch_size != 0)
    options.reject_value("image_size",
                         fmt::format("use a multiple of the patch size, {}", vit_options.patch_size));
  return [vit_options](const LayerContext& layer_context, int channel_count) {
    return std::make_shared<Vit>(layer_context, channel_count, vit_options);
  };
}

}  // namespace headrace
