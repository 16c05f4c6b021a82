// MAE: a vision transformer encodes a random subset of the patches, and a decoder predicts the pixels of the
// others.

#include "core/error.hpp"
#include "distributed/torch_pch.hpp"
#include "tasks/common/single_view.hpp"
#include "tasks/ssl/pretraining_task.hpp"

namespace headrace::ssl {
namespace {

struct MaeOptions {
  explicit MaeOptions(Options& options)
      : mask_ratio(options.get<double>("mask_ratio", 0.75, "the fraction of the patches that is masked",
                                       {0.01, 0.99})),
        normalizes_patches(
            options.get<bool>("normalize_patches", true, "standardizes the pixels of each target patch")),
        decoder_width(options.get<int>("decoder_width", 512, "the width of the decoder's tokens", {4, 8192})),
        decoder_depth(options.get<int>("decoder_depth", 8, "the number of the decoder's blocks", {1, 256})),
        decoder_head_count(
            options.get<int>("decoder_heads", 16, "the number of the decoder's attention heads", {1, 256})),
        probe_options(options) {
    if (decoder_width % std::lcm(4, decoder_head_count) != 0)
      options.reject_value("decoder_width",
                           fmt::format("use a multiple of 4 and of decoder_heads, {}", decoder_head_count));
  }

  double mask_ratio;
  bool normalizes_patches;
  int decoder_width;
  int decoder_depth;
  int decoder_head_count;
  ProbeOptions probe_options;
};

/// Returns the rows `indices` [N, count] of each sample of `tokens` [N, rows, width].
at::Tensor gather_tokens(const at::Tensor& tokens, const at::Tensor& indices) {
  return tokens.gather(1, indices.unsqueeze(2).expand({-1, -1, tokens.size(2)}));
}

class MaeDecoder : public InitializedModule {
 public:
  MaeDecoder(const LayerContext& layer_context, const MaeOptions& options, int64_t encoder_width,
             int64_t output_width)
      : mask_token_(register_parameter("mask_token", at::empty({1, 1, options.decoder_width}))),
        embedding_(
            register_module("embed", Linear::make_with_small_init(encoder_width, options.decoder_width))),
        norm_(register_module("norm", std::make_shared<LayerNorm>(layer_context, options.decoder_width))),
        head_(register_module("pred", Linear::make_with_small_init(options.decoder_width, output_width))) {
    const auto parent = register_module("blocks", std::make_shared<Module>());
    for (int index = 0; index < options.decoder_depth; ++index) {
      blocks_.push_back(parent->register_module(
          std::to_string(index), std::make_shared<TransformerBlock>(layer_context, options.decoder_width,
                                                                    options.decoder_head_count)));
    }
  }

  void reset_parameters(PhiloxGenerator generator) override {
    fill_normal(mask_token_, small_init_std, generator);
  }

  /// Returns the predictions of the masked patches. `patch_order` [N, patches] lists them before the visible
  /// ones, which follow the class token in `encoded_tokens`.
  at::Tensor forward(const at::Tensor& encoded_tokens, const at::Tensor& patch_order, Size grid_size) const {
    const int64_t masked_count = patch_order.size(1) + 1 - encoded_tokens.size(1);
    const at::Tensor positions = at::embedding(
        make_sincos_embedding(grid_size.height, grid_size.width, mask_token_.size(2), mask_token_.device())
            .to(mask_token_.scalar_type()),
        patch_order);
    const at::Tensor embedded_tokens = embedding_->forward(encoded_tokens);
    // Attention does not depend on the order of the tokens, so the last block computes only the masked ones.
    Tokens tokens{at::cat(
        {mask_token_ + positions.slice(1, 0, masked_count),
         embedded_tokens.slice(1, 1) + positions.slice(1, masked_count), embedded_tokens.slice(1, 0, 1)},
        1)};
    for (const auto& block : blocks_)
      tokens = block->forward(tokens, block == blocks_.back() ? std::optional(masked_count) : std::nullopt);
    return head_->forward(norm_->forward(add_branch(tokens.residual, tokens.branch)));
  }

 private:
  at::Tensor mask_token_;
  std::shared_ptr<Linear> embedding_;
  std::shared_ptr<LayerNorm> norm_;
  std::shared_ptr<Linear> head_;
  std::vector<std::shared_ptr<TransformerBlock>> blocks_;
};

class Mae : public PretrainingTask {
 public:
  Mae(const TaskContext& context, const MaeOptions& options)
      : PretrainingTask(context, options.probe_options, /*accepts_custom_model=*/false),
        options_(options),
        vit_(require_vit(*backbone_)),
        decoder_(register_module("decoder",
                                 std::make_shared<MaeDecoder>(
                                     context.layer_context, options, vit_.features(),
                                     vit_.patch_size() * vit_.patch_size() * context.data.channel_count))) {
    require_single_view(context.data);
    vit_.freeze_position_embedding();
  }

  /// Returns each sample's patch order, in which the masked patches are first.
  at::Tensor targets(const Inputs& inputs) override {
    const at::Tensor& images = inputs.views[0];
    const int64_t patch_count = vit_.get_grid_size(images).get_area();
    if (patch_count < 2) {
      fail_input(
          "a view of {}x{} pixels has fewer than 2 patches of {} pixels; use larger views or a smaller "
          "backbone.patch",
          images.size(3), images.size(2), vit_.patch_size());
    }
    at::Tensor patch_order = at::empty({images.size(0), patch_count}, at::kLong);
    for (int64_t row = 0; row < images.size(0); ++row)
      patch_order[row].copy_(sample_permutation(make_sample_generator(inputs, row), patch_count));
    return patch_order;
  }

  at::Tensor reconstruct_images(const Inputs& inputs) override {
    const at::Tensor& images = inputs.views[0];
    const at::Tensor patch_order = targets(inputs).to(images.device());
    at::Tensor predictions = encode_and_decode(images, patch_order).second;
    const NoAutocastGuard no_autocast;
    predictions = no_autocast(predictions);
    const at::Tensor patches = split_patches(images).to(predictions.scalar_type());
    const at::Tensor masked_indices = patch_order.slice(1, 0, predictions.size(1));
    if (options_.normalizes_patches) {
      const auto [scales, means] = compute_patch_statistics(gather_tokens(patches, masked_indices));
      predictions = predictions * scales + means;
    }
    const at::Tensor scatter_indices = masked_indices.unsqueeze(2).expand_as(predictions);
    const Size grid_size = vit_.get_grid_size(images);
    // The axes become [N, C, row, y, panel, column, x].
    return at::stack({patches.scatter(1, scatter_indices, 0),
                      patches.scatter(1, scatter_indices, predictions), patches},
                     1)
        .view({images.size(0), 3, grid_size.height, grid_size.width, vit_.patch_size(), vit_.patch_size(),
               images.size(1)})
        .permute({0, 6, 2, 4, 1, 3, 5})
        .flatten(4)
        .flatten(2, 3);
  }

 private:
  StepOutput compute_step(const LocalBatch& local_batch) override {
    const at::Tensor& images = local_batch.inputs.views[0];
    const at::Tensor patch_order = local_batch.get_sample_targets();
    const auto [features, outputs] =
        local_batch.run_with_autocast([&] { return encode_and_decode(images, patch_order); });
    at::Tensor patches = local_batch.to_full_precision(
        gather_tokens(split_patches(images), patch_order.slice(1, 0, outputs.size(1))));
    if (options_.normalizes_patches) {
      const auto [scales, means] = compute_patch_statistics(patches);
      patches = (patches - means) / scales;
    }
    return {at::mse_loss(local_batch.to_full_precision(outputs), patches, at::Reduction::Sum) /
                (local_batch.global_size * outputs.size(1) * outputs.size(2)),
            features.unsqueeze(0)};
  }

  /// Returns the class token's features, and the predictions of the masked patches.
  std::pair<at::Tensor, at::Tensor> encode_and_decode(const at::Tensor& images,
                                                      const at::Tensor& patch_order) const {
    const int64_t patch_count = patch_order.size(1);
    const auto visible_count =
        std::max<int64_t>(static_cast<int64_t>(patch_count * (1 - options_.mask_ratio)), 1);
    const at::Tensor tokens =
        vit_.encode_tokens(gather_tokens(vit_.embed_patches(images), patch_order.slice(1, -visible_count)),
                           /*includes_patches=*/true);
    return {tokens.select(1, 0), decoder_->forward(tokens, patch_order, vit_.get_grid_size(images))};
  }

  /// Returns [N, patches, pixels * channels].
  at::Tensor split_patches(const at::Tensor& images) const {
    const int64_t size = vit_.patch_size();
    return images.unfold(2, size, size)
        .unfold(3, size, size)
        .permute({0, 2, 3, 4, 5, 1})
        .flatten(3)
        .flatten(1, 2);
  }

  /// Returns the standard deviations and the means.
  static std::pair<at::Tensor, at::Tensor> compute_patch_statistics(const at::Tensor& patches) {
    const at::Tensor means = patches.mean(2, /*keepdim=*/true);
    const at::Tensor squared_deviations = (patches - means).square().sum(2, /*keepdim=*/true);
    return {(squared_deviations / std::max<int64_t>(patches.size(2) - 1, 1) + 1e-6).sqrt(), means};
  }

  MaeOptions options_;
  Vit& vit_;
  std::shared_ptr<MaeDecoder> decoder_;
};

}  // namespace

TaskPlan make_mae_plan(Options& options) {
  TaskPlan plan = make_pretraining_plan(
      [mae_options = MaeOptions(options)](const TaskContext& context) {
        return std::make_shared<Mae>(context, mae_options);
      },
      /*is_single_view=*/true);
  plan.default_backbone = "vit_small";
  plan.watched_metric = "top1";
  return plan;
}

}  // namespace headrace::ssl
