// Implements TimmAugmentOp, the building block of timm's RandAugment and AutoAugment. Its magnitudes are
// continuous, and its geometry is that of Pillow.

#include <cmath>
#include <limits>

#include "data/transforms/affine.hpp"

namespace headrace {
namespace {

constexpr double reference_magnitude = 10;

/// The inputs of the function that maps a magnitude to an operation's argument.
struct Level {
  double value;  ///< The magnitude divided by `reference_magnitude`.
  double translate_pixels;
  double translate_fraction;
  PhiloxGenerator& generator;

  double scale_with_random_sign(double max_value) const {
    return (generator.sample_bernoulli(0.5) ? -value : value) * max_value;
  }
  double interpolate_clamped(double low, double high) const {
    return std::lerp(low, high, std::min(value, 1.0));
  }
};

double map_nothing(const Level& /*level*/) { return 0; }
double map_enhancement(const Level& level) { return 0.1 + 1.8 * level.value; }
double map_increasing_enhancement(const Level& level) {
  return std::max(0.1, 1 + level.scale_with_random_sign(0.9));
}
double map_shear(const Level& level) { return level.scale_with_random_sign(0.3); }
double map_pixels(const Level& level) { return level.scale_with_random_sign(level.translate_pixels); }
double map_fraction(const Level& level) { return level.scale_with_random_sign(level.translate_fraction); }
double map_bit_count(const Level& level) { return std::floor(4 * level.value); }
double map_threshold(const Level& level) { return std::min(std::floor(256 * level.value), 256.0); }

/// `warp` is an identity warp with the transform's interpolation and fill.
using ApplyFunction = void (*)(Plan& plan, Warp warp, float argument);

template <ColorOp Op>
void add_color_op(Plan& plan, Warp /*warp*/, float argument) {
  plan.add_color_op(Op, argument);
}

template <class StageType>
void add_stage(Plan& plan, Warp /*warp*/, float /*argument*/) {
  plan.stages.emplace_back(StageType{});
}

void add_inversion(Plan& plan, Warp /*warp*/, float /*argument*/) {
  plan.add_color_op(ColorOp::solarize, std::numeric_limits<float>::lowest());
}

void add_posterization(Plan& plan, Warp /*warp*/, float bit_count) {
  if (bit_count < 8) plan.add_color_op(ColorOp::posterize, std::max(bit_count, 0.F));
}

void add_desaturation(Plan& plan, Warp /*warp*/, float amount) {
  plan.add_color_op(ColorOp::saturation, 1 - amount);
}

void add_sharpening(Plan& plan, Warp /*warp*/, float factor) { plan.stages.emplace_back(Sharpen{factor}); }

void add_blur(Plan& plan, Warp /*warp*/, float sigma) { add_gaussian_blur(plan, sigma); }

// Pillow shears about the image's top left corner, which is half a pixel from the first pixel's center.
template <int Axis>
void add_shear(Plan& plan, Warp warp, float slope) {
  warp.matrix[Axis == 0 ? 1 : 3] = slope;
  warp.matrix[3 * Axis + 2] = slope / 2;
  plan.add_warp(warp);
}

template <int Axis, bool IsRelative>
void add_translation(Plan& plan, Warp warp, float distance) {
  const int extent = Axis == 0 ? plan.size.width : plan.size.height;
  warp.matrix[3 * Axis + 2] = distance * static_cast<float>(IsRelative ? extent : 1);
  plan.add_warp(warp);
}

void add_rotation(Plan& plan, Warp warp, float degrees) {
  warp.matrix = AffineParameters{.angle = -degrees}.make_warp(plan.size).matrix;
  plan.add_warp(warp);
}

struct OpDefinition {
  std::string_view name;
  double (*map_level)(const Level&);
  ApplyFunction add_to_plan;
};

constexpr auto op_definitions = std::to_array<OpDefinition>({
    {"AutoContrast", map_nothing, add_stage<Autocontrast>},
    {"Equalize", map_nothing, add_stage<Equalize>},
    {"Invert", map_nothing, add_inversion},
    {"Rotate", [](const Level& level) { return level.scale_with_random_sign(30); }, add_rotation},
    {"Posterize", map_bit_count, add_posterization},
    {"PosterizeIncreasing", [](const Level& level) { return 4 - map_bit_count(level); }, add_posterization},
    {"PosterizeOriginal", [](const Level& level) { return 4 + map_bit_count(level); }, add_posterization},
    {"Solarize", map_threshold, add_color_op<ColorOp::solarize>},
    {"SolarizeIncreasing", [](const Level& level) { return 256 - map_threshold(level); },
     add_color_op<ColorOp::solarize>},
    {"SolarizeAdd", [](const Level& level) { return std::min(std::floor(110 * level.value), 128.0); },
     add_color_op<ColorOp::solarize_add>},
    {"Color", map_enhancement, add_color_op<ColorOp::saturation>},
    {"ColorIncreasing", map_increasing_enhancement, add_color_op<ColorOp::saturation>},
    {"Contrast", map_enhancement, add_color_op<ColorOp::contrast>},
    {"ContrastIncreasing", map_increasing_enhancement, add_color_op<ColorOp::contrast>},
    {"Brightness", map_enhancement, add_color_op<ColorOp::brightness>},
    {"BrightnessIncreasing", map_increasing_enhancement, add_color_op<ColorOp::brightness>},
    {"Sharpness", map_enhancement, add_sharpening},
    {"SharpnessIncreasing", map_increasing_enhancement, add_sharpening},
    {"ShearX", map_shear, add_shear<0>},
    {"ShearY", map_shear, add_shear<1>},
    {"TranslateX", map_pixels, add_translation<0, false>},
    {"TranslateY", map_pixels, add_translation<1, false>},
    {"TranslateXRel", map_fraction, add_translation<0, true>},
    {"TranslateYRel", map_fraction, add_translation<1, true>},
    {"Desaturate", [](const Level& level) { return level.interpolate_clamped(0.5, 1); }, add_desaturation},
    {"GaussianBlur", [](const Level& level) { return level.interpolate_clamped(0.1, 2); }, add_blur},
    {"GaussianBlurRand",
     [](const Level& level) { return level.generator.sample_uniform(0.1, level.interpolate_clamped(0, 2)); },
     add_blur},
});

const OpDefinition& parse_op(Options& options) {
  std::vector<std::string> names(op_definitions.size());
  std::ranges::transform(op_definitions, names.begin(), &OpDefinition::name);
  const std::string name = options.get_choice("op", "Rotate", names, "the operation, by its name in timm");
  return *std::ranges::find(op_definitions, name, &OpDefinition::name);
}

Transform make_timm_augment_op(Options& options) {
  const OpDefinition op = parse_op(options);
  const double probability = parse_probability(options);
  const double mean_magnitude =
      options.get<double>("magnitude", 10, "the mean magnitude; 10 is the full strength", {0, 100});
  const double magnitude_std = options.get<double>(
      "magnitude_std", 0, "the standard deviation of the magnitude; over 100, it is uniform from 0", {0});
  const double max_magnitude =
      options.get<double>("magnitude_max", 10, "the limit of the sampled magnitude", {0, 100});
  const Interpolation interpolation = parse_warp_interpolation(options, "bicubic");
  const ChannelValues fill = parse_fill(options, 128);
  const double translate_pixels =
      options.get<double>("translate_pixels", 250,
                          "the distance of TranslateX and TranslateY at magnitude 10", {0, max_dimension});
  const double translate_fraction =
      options.get<double>("translate_fraction", 0.45,
                          "the same for TranslateXRel and TranslateYRel, relative to the image", {0, 1});
  return {[=](TransformContext& context) {
    PhiloxGenerator& generator = context.generator;
    if (!generator.sample_bernoulli(probability)) return;
    const double magnitude = magnitude_std > 100 ? generator.sample_uniform(0, mean_magnitude)
                                                 : mean_magnitude + magnitude_std * generator.sample_normal();
    const double argument = op.map_level({std::clamp(magnitude, 0.0, max_magnitude) / reference_magnitude,
                                          translate_pixels, translate_fraction, generator});
    context.record_parameters({{"op", op.name}, {"argument", argument}});
    op.add_to_plan(context.plan,
                   {.matrix = {1, 0, 0, 0, 1, 0},
                    .size = context.plan.size,
                    .interpolation = interpolation,
                    .fill = fill.get_pixel_values(context.plan)},
                   static_cast<float>(argument));
  }};
}

}  // namespace

std::vector<TransformDefinition> get_timm_transforms() {
  return {{"TimmAugmentOp", "Applies one operation of timm's RandAugment and AutoAugment.",
           make_timm_augment_op, omit_transform}};
}

}  // namespace headrace
