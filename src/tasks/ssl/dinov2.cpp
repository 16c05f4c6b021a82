// DINOv2: DINO's loss on the class tokens, iBOT's on masked patches of the first two views, and KoLeo, which
// spreads the features. The class and patch tokens share one head.

#include "core/error.hpp"
#include "distributed/torch_pch.hpp"
#include "tasks/ssl/dino.hpp"

namespace headrace::ssl {
namespace {

/// Returns the indices of `count` distinct patches, which are a union of random rectangles.
std::vector<int64_t> sample_block_mask(PhiloxGenerator& generator, Size grid_size, int64_t count) {
  constexpr double min_block_area = 4;
  constexpr double min_aspect_ratio = 0.3;
  std::vector<int64_t> indices;
  std::vector<bool> is_masked(grid_size.get_area());
  while (std::ssize(indices) < count) {
    const double area = generator.sample_uniform(
        min_block_area, std::max<double>(count - std::ssize(indices), min_block_area));
    const double aspect_ratio = std::pow(min_aspect_ratio, generator.sample_uniform(-1, 1));
    const auto height = std::min<int64_t>(std::lround(std::sqrt(area * aspect_ratio)), grid_size.height);
    const auto width = std::min<int64_t>(std::lround(std::sqrt(area / aspect_ratio)), grid_size.width);
    const int64_t top = generator.sample_integer(grid_size.height - height + 1);
    const int64_t left = generator.sample_integer(grid_size.width - width + 1);
    for (int64_t cell = 0; cell < height * width && std::ssize(indices) < count; ++cell) {
      const int64_t index = (top + cell / width) * grid_size.width + left + cell % width;
      if (!is_masked[index]) indices.push_back(index);
      is_masked[index] = true;
    }
  }
  return indices;
}

/// Returns this rank's contribution to the mean of -log(distance to the nearest neighbor), summed over the
/// views.
at::Tensor compute_koleo_loss(const at::Tensor& features, const LocalBatch& local_batch) {
  constexpr double epsilon = 1e-8;
  const at::Tensor unit_features =
      local_batch.all_gather(l2_normalize(local_batch.to_full_precision(features)));
  const at::Tensor similarities = at::bmm(unit_features.detach(), unit_features.detach().mT());
  similarities.diagonal(0, 1, 2).fill_(-2);
  const at::Tensor neighbors =
      unit_features.gather(1, similarities.argmax(2, /*keepdim=*/true).expand_as(unit_features));
  const at::Tensor distances = at::pairwise_distance(unit_features, neighbors, 2, epsilon);
  return local_batch.scale_by_batch_fraction(-(distances + epsilon).log().mean(1).sum());
}

class Dinov2 : public Dino {
 public:
  struct Settings : Dino::Settings {
    explicit Settings(Options& options)
        : Dino::Settings(options, 65536, 0.992),
          patch_weight(
              options.get<double>("patch_weight", 1, "the weight of iBOT's loss on masked patches", {0})),
          koleo_weight(options.get<double>("koleo_weight", 0.1, "the weight of the KoLeo loss", {0})),
          mask_probability(
              options.get<double>("mask_probability", 0.5, "the probability that a view is masked", {0, 1})),
          mask_ratios(options.get<std::vector<double>>(
              "mask_ratio", {0.1, 0.5}, "the range of the masked fraction of its patches", {0, 1})),
          backbone_lr_factor(
              options.get<double>("backbone_lr_factor", 1, "multiplies optimizer.lr for the backbone", {0})) {
      if (mask_ratios.empty() || mask_ratios.size() > 2)
        options.reject_value("mask_ratio", "use [min, max], or one value");
      if (ssl_options.projector_options.use_batch_norm)
        options.reject_value(
            "projector_norm",
            "the number of masked patches varies, so the head cannot have batch norm; remove it");
    }

    double patch_weight;
    double koleo_weight;
    double mask_probability;
    std::vector<double> mask_ratios;
    double backbone_lr_factor;
  };

  Dinov2(const TaskContext& context, const Settings& settings)
      : Dino(context, settings),
        patch_settings_(settings),
        vit_(require_vit(*backbone_)),
        teacher_vit_(require_vit(*teacher_backbone_)),
        mask_token_(register_parameter("mask_token", at::zeros({vit_.features()}))),
        patch_center_(register_buffer("patch_center", at::zeros({settings.prototype_settings.count}))) {}

  std::vector<ParamGroupSpec> get_param_groups() const override {
    std::vector<ParamGroupSpec> groups = Dino::get_param_groups();
    groups.push_back({.module_name = "backbone",
                      .state_prefix = "backbone.",
                      .lr_factor = patch_settings_.backbone_lr_factor});
    return groups;
  }

  /// Returns a row for each masked patch: its index among all tokens of both views, and its weight in the
  /// loss. A row of zeros refers to a class token, and has no effect.
  at::Tensor targets(const Inputs& inputs) override {
    const at::Tensor& images = inputs.views[0];
    if (images.sizes() != inputs.views[1].sizes())
      fail_input("the first two views of data.views have different sizes; this task requires equal ones");
    const Size grid_size = vit_.get_grid_size(images);
    std::vector<double> rows;
    for (int64_t image_index = 0; image_index < 2 * images.size(0); ++image_index) {
      PhiloxGenerator generator =
          make_sample_generator(inputs, image_index % images.size(0), image_index / images.size(0));
      if (!generator.sample_bernoulli(patch_settings_.mask_probability)) continue;
      const auto count = static_cast<int64_t>(
          grid_size.get_area() *
          generator.sample_uniform(patch_settings_.mask_ratios.front(), patch_settings_.mask_ratios.back()));
      for (const int64_t patch_index : sample_block_mask(generator, grid_size, count))
        rows.insert(
            rows.end(),
            {static_cast<double>(image_index * (1 + grid_size.get_area()) + 1 + patch_index), 1.0 / count});
    }
    masked_count_ = std::ssize(rows) / 2;
    return at::tensor(rows, at::kDouble).view({masked_count_, 2});
  }

 private:
  StepOutput compute_step(const LocalBatch& local_batch) override {
    const at::ArrayRef<at::Tensor> views = local_batch.inputs.views;
    const int64_t sample_count = views[0].size(0);
    // A CUDA graph needs the padding.
    const at::Tensor& padded_rows = local_batch.inputs.targets;
    const at::Tensor rows =
        padded_rows.is_cuda() && sample_count > 0 ? padded_rows : padded_rows.narrow(0, 0, masked_count_);
    const at::Tensor token_indices = rows.select(1, 0).to(at::kLong);
    const at::Tensor images = at::cat(views.slice(0, 2));
    const at::Tensor mask =
        images.new_zeros({images.size(0), 1 + vit_.get_grid_size(images).get_area()}, at::kBool);
    mask.flatten().index_fill_(0, token_indices, true);

    // Both results are [rows, features]: the class tokens, and the masked patches.
    const auto encode_images = [&](const Vit& vit, const at::Tensor& patch_mask) {
      const at::Tensor tokens = local_batch.run_with_autocast([&] {
        return vit.encode_tokens(vit.embed_patches(images, patch_mask, mask_token_),
                                 /*includes_patches=*/true);
      });
      return std::pair(tokens.select(1, 0), tokens.flatten(0, 1).index_select(0, token_indices));
    };
    // Returns the embeddings [views, N, D] and [masked patches, D].
    const auto project_tokens = [&](const Mlp& projector, const at::Tensor& class_tokens,
                                    const at::Tensor& patch_tokens, int64_t view_count) {
      const at::Tensor outputs =
          local_batch.forward_head(projector, at::cat({class_tokens, patch_tokens}).unsqueeze(0))[0];
      const auto parts = outputs.split_with_sizes({class_tokens.size(0), patch_tokens.size(0)});
      return std::pair(parts[0].unflatten(0, {view_count, sample_count}), parts[1]);
    };

    const auto [teacher_embeddings, teacher_patch_embeddings] = [&] {
      const at::NoGradGuard no_grad;
      const auto [class_tokens, patch_tokens] = encode_images(teacher_vit_, {});
      return project_tokens(*teacher_projector_, class_tokens, patch_tokens, 2);
    }();
    auto [class_tokens, patch_tokens] = encode_images(vit_, mask.slice(1, 1));
    const at::Tensor features = class_tokens.unflatten(0, {2, sample_count});
    if (views.size() > 2) {
      const at::Tensor local_features = local_batch.run_with_autocast(
          [&] { return forward_views(views.slice(2), std::bind_front(&Vit::forward, &vit_)); });
      class_tokens = at::cat({class_tokens, local_features.flatten(0, 1)});
    }
    const auto [embeddings, patch_embeddings] =
        project_tokens(*projector_, class_tokens, patch_tokens, std::ssize(views));
    const at::Tensor patch_loss =
        compute_patch_loss(patch_embeddings, teacher_patch_embeddings,
                           rows.select(1, 1).to(embeddings.scalar_type()), local_batch);
    return {compute_image_loss(embeddings, teacher_embeddings, local_batch) +
                patch_settings_.patch_weight * patch_loss +
                patch_settings_.koleo_weight * compute_koleo_loss(features, local_batch),
            features, embeddings};
  }

  /// Returns this rank's loss, and updates the center of the patches.
  at::Tensor compute_patch_loss(const at::Tensor& embeddings, const at::Tensor& teacher_embeddings,
                                const at::Tensor& weights, const LocalBatch& local_batch) {
    const at::Tensor teacher_logits = teacher_prototypes_->compute_cosines(teacher_embeddings);
    const at::Tensor weighted_targets =
        compute_targets(teacher_logits, patch_center_).mul_(weights.unsqueeze(1));
    const at::Tensor is_masked = weights.sign();
    const at::Tensor sums =
        local_batch.all_reduce(at::cat({at::mv(teacher_logits.t(), is_masked), is_masked.sum().view(1)}));
    const at::Tensor global_count = sums[-1];
    patch_center_.lerp_(sums.slice(0, 0, -1) / global_count.clamp_min(1),
                        global_count.sign() * (1 - settings_.center_momentum));
    return summed_cross_entropy(prototypes_->compute_cosines(embeddings) / settings_.temperature,
                                weighted_targets) /
           (2 * local_batch.global_size);
  }

  Settings patch_settings_;
  const Vit& vit_;
  const Vit& teacher_vit_;
  at::Tensor mask_token_;
  at::Tensor patch_center_;
  int64_t masked_count_ = 0;  ///< The number of rows that `targets` has last returned.
};

}  // namespace

TaskPlan make_dinov2_plan(Options& options) {
  TaskPlan plan = make_method_plan<Dinov2>(options);
  plan.default_backbone = "dinov2_small";
  return plan;
}

}  // namespace headrace::ssl
