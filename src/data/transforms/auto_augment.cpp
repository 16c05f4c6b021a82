// Implements AutoAugment, RandAugment, TrivialAugmentWide and AugMix, which use the same operations with
// different magnitude ranges.

#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>
#include <random>

#include "data/transforms/affine.hpp"
#include "data/transforms/auto_augment_policies.hpp"

namespace headrace {
namespace {

using auto_augment::AugmentOp;

constexpr std::array<std::string_view, 15> op_names{
    "Identity", "ShearX",    "ShearY",    "TranslateX", "TranslateY",   "Rotate",   "Brightness", "Color",
    "Contrast", "Sharpness", "Posterize", "Solarize",   "AutoContrast", "Equalize", "Invert"};

// The magnitudes of the last bin.
struct MaxMagnitudes {
  double shear;
  double translate_pixels;
  double translate_fraction;
  double degrees;
  double enhance_factor;
  double dropped_bit_count;
  int max_bit_count = 8;  // The number of bits that posterizing keeps in the first bin.
};

class AugmentPolicy {
 public:
  AugmentPolicy(Options& options, MaxMagnitudes max_magnitudes, int bin_count,
                const std::string& default_interpolation = "nearest")
      : max_magnitudes_(max_magnitudes),
        bin_count_(bin_count),
        interpolation_(parse_warp_interpolation(options, default_interpolation)) {
    const auto fill =
        options.get_optional<std::vector<double>>("fill", "the fill color outside the image", {-255, 255});
    if (fill) fill_.emplace(options, "fill", *fill);
  }

  int bin_count() const { return bin_count_; }

  /// Applies one of the operations from identity to equalize.
  void apply_random_op(TransformContext& context, int64_t magnitude_bin) const {
    apply_op(context, static_cast<AugmentOp>(context.generator.sample_integer(op_names.size() - 1)),
             magnitude_bin);
  }

  void apply_op(TransformContext& context, AugmentOp op, int64_t magnitude_bin) const {
    double magnitude =
        compute_magnitude(op, static_cast<double>(magnitude_bin) / (bin_count_ - 1), context.plan.size);
    if (op >= AugmentOp::shear_x && op <= AugmentOp::sharpness && context.generator.sample_bernoulli(0.5))
      magnitude = -magnitude;
    context.record_parameters({{"op", op_names[static_cast<int>(op)]}, {"magnitude", magnitude}});
    if (op >= AugmentOp::shear_x && op <= AugmentOp::rotate) {
      add_geometric_op(context.plan, op, magnitude);
    } else {
      add_photometric_op(context.plan, op, static_cast<float>(magnitude));
    }
  }

 private:
  double compute_magnitude(AugmentOp op, double relative_magnitude, Size image_size) const {
    if (op == AugmentOp::shear_x || op == AugmentOp::shear_y)
      return relative_magnitude * max_magnitudes_.shear;
    if (op == AugmentOp::translate_x || op == AugmentOp::translate_y) {
      return relative_magnitude * (max_magnitudes_.translate_pixels +
                                   max_magnitudes_.translate_fraction *
                                       (op == AugmentOp::translate_x ? image_size.width : image_size.height));
    }
    if (op == AugmentOp::rotate) return relative_magnitude * max_magnitudes_.degrees;
    if (op >= AugmentOp::brightness && op <= AugmentOp::sharpness)
      return relative_magnitude * max_magnitudes_.enhance_factor;
    if (op == AugmentOp::posterize)
      return round_half_to_even(max_magnitudes_.max_bit_count -
                                relative_magnitude * max_magnitudes_.dropped_bit_count);
    return op == AugmentOp::solarize ? 1 - relative_magnitude : 0;
  }

  void add_geometric_op(Plan& plan, AugmentOp op, double magnitude) const {
    AffineParameters affine{.interpolation = interpolation_};
    if (fill_) affine.fill = fill_->get_pixel_values(plan);
    if (op == AugmentOp::rotate) {
      affine.angle = -magnitude;
    } else if (op == AugmentOp::translate_x || op == AugmentOp::translate_y) {
      affine.translate[op == AugmentOp::translate_x ? 0 : 1] = std::trunc(magnitude);
    } else {
      affine.shear[op == AugmentOp::shear_x ? 0 : 1] = std::atan(magnitude) * 180 / std::numbers::pi;
      affine.center = {0, 0};
    }
    affine.add_to_plan(plan);
  }

  static void add_photometric_op(Plan& plan, AugmentOp op, float magnitude) {
    if (op == AugmentOp::brightness) plan.add_color_op(ColorOp::brightness, 1 + magnitude);
    if (op == AugmentOp::color) plan.add_color_op(ColorOp::saturation, 1 + magnitude);
    if (op == AugmentOp::contrast) plan.add_color_op(ColorOp::contrast, 1 + magnitude);
    if (op == AugmentOp::posterize) plan.add_color_op(ColorOp::posterize, magnitude);
    if (op == AugmentOp::solarize) plan.add_color_op(ColorOp::solarize, 255 * magnitude);
    if (op == AugmentOp::sharpness) plan.stages.emplace_back(Sharpen{1 + magnitude});
    if (op == AugmentOp::autocontrast) plan.stages.emplace_back(Autocontrast{});
    if (op == AugmentOp::equalize) plan.stages.emplace_back(Equalize{});
    if (op == AugmentOp::invert) plan.add_color_op(ColorOp::solarize, std::numeric_limits<float>::lowest());
  }

  MaxMagnitudes max_magnitudes_;
  int bin_count_;
  Interpolation interpolation_;
  std::optional<ChannelValues> fill_;
};

constexpr MaxMagnitudes standard_magnitudes{0.3, 0, 150.0 / 331, 30, 0.9, 4};
// AutoAugment and AugMix have a fixed number of bins.
constexpr int fixed_bin_count = 10;

int parse_bin_count(Options& options) {
  return options.get<int>("num_magnitude_bins", 31, "the number of discrete magnitudes", {2, 1000});
}

Transform make_auto_augment(Options& options) {
  const std::string name = options.get_choice("policy", "imagenet", {"imagenet", "cifar10", "svhn"},
                                              "the dataset on which the policy was learned");
  const auto_augment::Policy* sub_policies = name == "imagenet"  ? &auto_augment::imagenet_policy
                                             : name == "cifar10" ? &auto_augment::cifar10_policy
                                                                 : &auto_augment::svhn_policy;
  const AugmentPolicy policy(options, standard_magnitudes, fixed_bin_count);
  return {[=](TransformContext& context) {
    const auto& [first_step, second_step] =
        (*sub_policies)[context.generator.sample_integer(sub_policies->size())];
    for (const auto& [op, probability, magnitude_bin] : {first_step, second_step}) {
      if (context.generator.sample_bernoulli(probability)) policy.apply_op(context, op, magnitude_bin);
    }
  }};
}

Transform make_rand_augment(Options& options) {
  const int op_count =
      options.get<int>("num_ops", 2, "the number of operations to apply in sequence", {0, 100});
  const int magnitude_bin =
      options.get<int>("magnitude", 9, "the magnitude of all operations; less than num_magnitude_bins", {0});
  const AugmentPolicy policy(options, standard_magnitudes, parse_bin_count(options));
  if (magnitude_bin >= policy.bin_count())
    options.reject_value("magnitude", "use a value below num_magnitude_bins");
  return {[=](TransformContext& context) {
    for (int i = 0; i < op_count; ++i) policy.apply_random_op(context, magnitude_bin);
  }};
}

Transform make_trivial_augment_wide(Options& options) {
  const AugmentPolicy policy(options, {0.99, 32, 0, 135, 0.99, 6}, parse_bin_count(options));
  return {[=](TransformContext& context) {
    policy.apply_random_op(context, context.generator.sample_integer(policy.bin_count()));
  }};
}

/// Returns a sample of the symmetric Dirichlet distribution.
std::vector<double> sample_dirichlet(PhiloxGenerator& generator, int count, double alpha) {
  std::minstd_rand engine(generator.generate_bits() >> 33);
  std::vector<double> weights(count);
  std::ranges::generate(weights, [&] { return std::gamma_distribution(alpha)(engine); });
  const double sum = std::reduce(weights.begin(), weights.end());
  for (double& weight : weights) weight /= sum;
  return weights;
}

/// Returns a copy that shares no other plan with `plan`, because a reduced decode modifies each plan once.
Plan copy_deeply(Plan plan) {
  for (Stage& stage : plan.stages) {
    if (auto* mix = std::get_if<Mix>(&stage)) mix->other = std::make_shared<Plan>(copy_deeply(*mix->other));
    if (auto* mosaic = std::get_if<Mosaic>(&stage)) {
      for (Tile& tile : mosaic->tiles) tile.plan = copy_deeply(std::move(tile.plan));
    }
  }
  return plan;
}

Transform make_aug_mix(Options& options) {
  const int severity =
      options.get<int>("severity", 3, "the number of magnitudes to draw from", {1, fixed_bin_count});
  const int chain_count = options.get<int>("mixture_width", 3, "the number of chains of operations", {1, 16});
  const int chain_depth =
      options.get<int>("chain_depth", -1, "the length of a chain; -1 draws it from 1 to 3", {-1, 16});
  const double alpha = options.get<double>(
      "alpha", 1, "the parameter of the Dirichlet distributions of the weights", {0.05, 1000});
  using enum AugmentOp;
  std::vector ops{shear_x,   shear_y,  translate_x,  translate_y, rotate,
                  posterize, solarize, autocontrast, equalize};
  if (options.get<bool>("all_ops", true, "also changes brightness, color, contrast and sharpness"))
    ops.insert(ops.end(), {brightness, color, contrast, sharpness});
  const AugmentPolicy policy(options, {0.3, 0, 1.0 / 3, 30, 0.9, 4, 4}, fixed_bin_count, "bilinear");
  return {[=](TransformContext& context) {
    PhiloxGenerator& generator = context.generator;
    const Plan input_plan = context.plan;
    Plan mixed_plan = copy_deeply(input_plan);
    const double input_weight = generator.sample_beta(alpha);
    double total_weight = input_weight;
    for (const double chain_fraction : sample_dirichlet(generator, chain_count, alpha)) {
      const double chain_weight = (1 - input_weight) * chain_fraction;
      context.record_parameters({{"weight", chain_weight}});
      context.plan = copy_deeply(input_plan);
      for (int64_t depth = chain_depth > 0 ? chain_depth : 1 + generator.sample_integer(3); depth > 0;
           --depth) {
        const AugmentOp op = ops[generator.sample_integer(std::ssize(ops))];
        policy.apply_op(context, op, generator.sample_integer(severity));
      }
      const auto kept_fraction = static_cast<float>(total_weight / (total_weight + chain_weight));
      mixed_plan.stages.emplace_back(Mix{std::make_shared<Plan>(std::move(context.plan)),
                                         Rect::from_size(input_plan.size), kept_fraction});
      total_weight += chain_weight;
    }
    context.plan = std::move(mixed_plan);
  }};
}

}  // namespace

std::vector<TransformDefinition> get_auto_augment_transforms() {
  return {
      {"AutoAugment", "Applies a random pair of operations from a learned policy.", make_auto_augment,
       omit_transform},
      {"AugMix", "Averages the image with the results of several random chains of operations.", make_aug_mix,
       omit_transform},
      {"RandAugment", "Applies several random operations with a fixed magnitude.", make_rand_augment,
       omit_transform},
      {"TrivialAugmentWide", "Applies one random operation with a random magnitude.",
       make_trivial_augment_wide, omit_transform},
  };
}

}  // namespace headrace
