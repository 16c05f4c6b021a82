// Implements MixUp and CutMix. As in torchvision, the parameters are sampled once per batch, and each sample
// is mixed with the previous one.

#include <cmath>

#include "core/error.hpp"
#include "data/transforms/arguments.hpp"

namespace headrace {
namespace {

void add_mix_stage(TransformContext& context, Rect rect, float weight) {
  TransformContext other_context = context.plan_mix_sample(*context.current_transform);
  Plan& plan = context.plan;
  if (other_context.plan.size != plan.size || other_context.plan.channel_count != plan.channel_count) {
    fail_input("{} got images of {}x{} and {}x{} pixels; put it after a crop or a resize to a fixed size",
               context.current_transform->name, plan.size.width, plan.size.height,
               other_context.plan.size.width, other_context.plan.size.height);
  }
  const float other_weight =
      (1 - weight) * static_cast<float>(rect.size().get_area()) / static_cast<float>(plan.size.get_area());
  for (WeightedLabel& weighted_label : context.labels) weighted_label.weight *= 1 - other_weight;
  for (const WeightedLabel& weighted_label : other_context.labels)
    context.labels.push_back({weighted_label.label, weighted_label.weight * other_weight});
  plan.stages.emplace_back(Mix{std::make_shared<Plan>(std::move(other_context.plan)), rect, weight,
                               context.content_key, other_context.content_key});
  context.content_key = mix_bits(context.content_key) ^ other_context.content_key;
}

void apply_mixup(TransformContext& context, double lambda) {
  context.record_parameters({{"lam", lambda}});
  add_mix_stage(context, Rect::from_size(context.plan.size), static_cast<float>(lambda));
}

void apply_cutmix(TransformContext& context, double lambda) {
  const Size image_size = context.plan.size;
  const auto x = static_cast<int>(context.batch_generator.sample_integer(image_size.width));
  const auto y = static_cast<int>(context.batch_generator.sample_integer(image_size.height));
  const auto half_width = static_cast<int>(std::sqrt(1 - lambda) / 2 * image_size.width);
  const auto half_height = static_cast<int>(std::sqrt(1 - lambda) / 2 * image_size.height);
  const Rect rect = intersect_rects({x - half_width, y - half_height, 2 * half_width, 2 * half_height},
                                    Rect::from_size(image_size));
  context.record_rect(rect);
  add_mix_stage(context, rect, 0);
}

template <void (*ApplyMix)(TransformContext&, double)>
Transform make_mix_transform(Options& options) {
  const double alpha = options.get<double>(
      "alpha", 1, "the parameter of the beta distribution of the mixing weight", {1e-6, 1e6});
  const auto class_count = options.get_optional<int>(
      "num_classes", "the length of a mixed label; defaults to the source's class count", {1, 1e7});
  return {
      [alpha](TransformContext& context) { ApplyMix(context, context.batch_generator.sample_beta(alpha)); },
      {.mixes_labels = true, .mixed_class_count = class_count.value_or(0)}};
}

}  // namespace

std::vector<TransformDefinition> get_mixup_transforms() {
  return {
      {"MixUp", "Blends each image and its label with the one before it in the global batch.",
       make_mix_transform<apply_mixup>, omit_transform},
      {"CutMix", "Pastes in a rectangle of the image before it in the global batch, and blends the labels.",
       make_mix_transform<apply_cutmix>, omit_transform},
  };
}

}  // namespace headrace
