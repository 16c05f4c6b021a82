// Implements Mosaic and BoxMixUp, which combine the images and boxes of several samples. The primary sample's
// generator selects the extra samples from the entire epoch, so they depend on neither the batch nor the
// rank.

#include "core/error.hpp"
#include "data/transforms/detection.hpp"

namespace headrace {
namespace {

// The probability of applying a transform, and the epoch from which it is disabled.
class ActivationSchedule {
 public:
  ActivationSchedule(Options& options, double default_probability)
      : probability_(parse_probability(options, default_probability)),
        until_epoch_(options.get_optional<int64_t>(
            "until_epoch",
            "the zero-based epoch from which it is disabled; in a recipe, -10 means the last 10 epochs")) {}

  bool sample_activation(TransformContext& context) const {
    const bool is_expired =
        until_epoch_ &&
        context.epoch >= (*until_epoch_ < 0 ? context.epoch_count + *until_epoch_ : *until_epoch_);
    return context.generator.sample_bernoulli(probability_) && !is_expired;
  }
  TransformTraits get_traits() const {
    return {.combines_samples = true, .needs_epoch_count = until_epoch_.value_or(0) < 0};
  }

 private:
  double probability_;
  std::optional<int64_t> until_epoch_;
};

Plan plan_extra_image(TransformContext& context) {
  Plan other_plan =
      context.plan_extra_sample(*context.current_transform, context.generator.generate_bits()).plan;
  if (other_plan.channel_count != context.plan.channel_count)
    fail_input(
        "{} got images with {} and {} channels; convert them to the same count before it, such as with RGB",
        context.current_transform->name, context.plan.channel_count, other_plan.channel_count);
  return other_plan;
}

Transform make_mosaic(Options& options) {
  const Letterbox tile_letterbox{.size = parse_size(options)};
  const ActivationSchedule schedule(options, 1);
  const ChannelValues fill = parse_fill(options, detection_fill);
  const auto apply_transform = [=](TransformContext& context) {
    if (!schedule.sample_activation(context)) return tile_letterbox.resize_and_pad(context, fill);
    const auto [width, height] = tile_letterbox.size;
    const int x = width / 2 + static_cast<int>(context.generator.sample_integer(width + 1));
    const int y = height / 2 + static_cast<int>(context.generator.sample_integer(height + 1));
    context.record_parameters({{"x", 1.0 * x}, {"y", 1.0 * y}});
    Mosaic stage{.size = {2 * width, 2 * height}, .fill = fill.get_pixel_values(context.plan)};
    for (int tile_index = 0; tile_index < Mosaic::max_tile_count; ++tile_index) {
      Plan plan = tile_index == 0 ? context.plan : plan_extra_image(context);
      if (plan.is_normalized) fail_input("Mosaic got a normalized image; put Normalize after it");
      tile_letterbox.resize_to_fit(plan);
      const Size size = plan.size;
      stage.tiles.push_back(
          {std::move(plan), tile_index % 2 == 0 ? x - size.width : x, tile_index < 2 ? y - size.height : y});
    }
    context.plan = Plan(std::move(stage));
  };
  return {apply_transform, schedule.get_traits()};
}

Transform make_box_mixup(Options& options) {
  const ActivationSchedule schedule(options, 0.5);
  const double alpha = options.get<double>(
      "alpha", 32, "the parameter of the beta distribution of the mixing weight", {1e-6, 1e6});
  const auto apply_transform = [=](TransformContext& context) {
    if (!schedule.sample_activation(context)) return;
    const double lambda = context.generator.sample_beta(alpha);
    context.record_parameters({{"lam", lambda}});
    Plan& plan = context.plan;
    Plan other_plan = plan_extra_image(context);
    if (other_plan.size != plan.size) {
      fail_input("BoxMixUp got images of {}x{} and {}x{} pixels; put it after Letterbox or YoloAffine",
                 plan.size.width, plan.size.height, other_plan.size.width, other_plan.size.height);
    }
    plan.geometry.append(std::exchange(other_plan.geometry, {}));
    plan.stages.emplace_back(Mix{std::make_shared<Plan>(std::move(other_plan)), Rect::from_size(plan.size),
                                 static_cast<float>(lambda)});
  };
  return {apply_transform, schedule.get_traits()};
}

void derive_tile_letterbox(const ConfigNode& transform, EvaluationBuilder& builder) {
  builder.add_letterbox(make_sized_transform("Letterbox", *transform.find("size")));
}

}  // namespace

std::vector<TransformDefinition> get_mosaic_transforms() {
  return {
      {"Mosaic", "Tiles four images of up to `size` around a random point, on a canvas of twice that size.",
       make_mosaic, derive_tile_letterbox},
      {"BoxMixUp", "Blends the image with another, and keeps the boxes of both.", make_box_mixup,
       omit_transform},
  };
}

}  // namespace headrace
