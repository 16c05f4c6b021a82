// Implements the photometric transforms, which change pixel values but not the geometry.

#include <cmath>
#include <limits>

#include "data/transforms/arguments.hpp"

namespace headrace {
namespace {

struct JitterSpec {
  void apply_to(TransformContext& context) const {
    const double factor = factor_range.sample_uniform(context.generator);
    context.record_parameters({{name, factor}});
    context.plan.add_color_op(op, static_cast<float>(factor));
  }

  std::string_view name;
  ColorOp op;
  Interval factor_range;
};

// A single value is the maximum distance from `neutral_value` in either direction.
void parse_jitter(Options& options, std::string_view name, ColorOp op, std::vector<JitterSpec>& jitters) {
  const bool is_hue = op == ColorOp::hue;
  const double neutral_value = is_hue ? 0 : 1;
  const ValueRange range = is_hue ? ValueRange{-0.5, 0.5} : ValueRange{0, 1000};
  auto values = options
                    .get_optional<std::vector<double>>(
                        name,
                        is_hue ? "the maximum shift, as a fraction of the hue circle, or [min, max]"
                               : "the maximum deviation of the factor from 1, or [min, max]",
                        range)
                    .value_or(std::vector{0.0});
  if (values.size() == 1)
    values = {std::max(neutral_value - values[0], range.low), neutral_value + values[0]};
  const Interval factor_range = make_interval(options, name, values);
  if (factor_range.low != neutral_value || factor_range.high != neutral_value)
    jitters.push_back({name, op, factor_range});
}

Transform make_color_jitter(Options& options) {
  std::vector<JitterSpec> jitters;
  parse_jitter(options, "brightness", ColorOp::brightness, jitters);
  parse_jitter(options, "contrast", ColorOp::contrast, jitters);
  parse_jitter(options, "saturation", ColorOp::saturation, jitters);
  parse_jitter(options, "hue", ColorOp::hue, jitters);
  Transform transform{[jitters](TransformContext& context) {
    std::array order{0, 1, 2, 3};
    for (int64_t i = 0, count = std::ssize(jitters); i < count; ++i) {
      std::swap(order[i], order[i + context.generator.sample_integer(count - i)]);
      jitters[order[i]].apply_to(context);
    }
  }};
  if (std::ranges::none_of(jitters, requires_rgb, &JitterSpec::op)) return transform;
  return require_rgb(std::move(transform), "ColorJitter with saturation or hue", "set both to 0");
}

Transform make_random_photometric_distort(Options& options) {
  const auto parse_spec = [&](std::string_view name, ColorOp op, Interval default_range) {
    const bool is_hue = op == ColorOp::hue;
    return JitterSpec{name, op,
                      parse_interval(options, name, default_range,
                                     is_hue ? "the [min, max] shift, as a fraction of the hue circle"
                                            : "the [min, max] factor",
                                     is_hue ? ValueRange{-0.5, 0.5} : ValueRange{0, 1000})};
  };
  const std::array jitters{parse_spec("brightness", ColorOp::brightness, {0.875, 1.125}),
                           parse_spec("contrast", ColorOp::contrast, {0.5, 1.5}),
                           parse_spec("saturation", ColorOp::saturation, {0.5, 1.5}),
                           parse_spec("hue", ColorOp::hue, {-0.05, 0.05})};
  const double probability = options.get<double>("p", 0.5, "the probability of each adjustment", {0, 1});
  const auto apply_transform = [=](TransformContext& context) {
    const bool is_contrast_last = context.generator.sample_bernoulli(0.5);
    for (const int index : is_contrast_last ? std::array{0, 2, 3, 1} : std::array{0, 1, 2, 3}) {
      if (context.generator.sample_bernoulli(probability)) jitters[index].apply_to(context);
    }
    if (context.generator.sample_bernoulli(probability))
      context.record_parameters({{"order", add_random_channel_permutation(context)}});
  };
  return require_rgb({apply_transform}, "RandomPhotometricDistort");
}

Transform make_gaussian_noise(Options& options) {
  const auto mean = options.get<double>("mean", 0, "the mean of the noise, on a scale of 0 to 1");
  const auto sigma = options.get<double>("sigma", 0.1, "its standard deviation, on the same scale", {0});
  const bool should_clip = options.get<bool>("clip", true, "clamps the result to the range from 0 to 1");
  return {[=](TransformContext& context) {
    context.record_parameters();
    context.plan.stages.emplace_back(Noise{.area = Rect::from_size(context.plan.size),
                                           .seed = context.generator.generate_bits(),
                                           .mean = static_cast<float>(255 * mean),
                                           .std = static_cast<float>(255 * sigma),
                                           .clamp_output = should_clip});
  }};
}

Transform make_random_grayscale(Options& options) {
  const auto apply_transform = [](TransformContext& context) {
    context.plan.add_color_op(ColorOp::grayscale, 0);
  };
  return require_rgb(make_probabilistic_transform(parse_probability(options, 0.1), apply_transform),
                     "RandomGrayscale");
}

Transform make_grayscale(Options& options) {
  const int channel_count =
      options.get<int>("num_output_channels", 1, "the number of output channels: 1 or 3");
  if (channel_count != 1 && channel_count != 3) options.reject_value("num_output_channels", "use 1 or 3");
  const auto apply_transform = [channel_count](TransformContext& context) {
    context.record_parameters();
    context.plan.add_color_op(ColorOp::grayscale, 0);
    context.plan.set_channel_count(channel_count);
  };
  return require_rgb({.apply = apply_transform, .may_change_channel_count = true}, "Grayscale");
}

Transform make_rgb(Options& /*options*/) {
  const auto apply_transform = [](TransformContext& context) {
    context.record_parameters();
    context.plan.set_channel_count(3);
  };
  return require_rgb({.apply = apply_transform, .may_change_channel_count = true}, "the transform RGB");
}

Transform make_gaussian_blur(Options& options) {
  const auto kernel_size =
      options
          .get_optional<std::vector<int>>(
              "kernel_size", "an odd size, or [width, height]; by default, it is derived from sigma",
              {1, max_dimension})
          .value_or(std::vector{max_dimension});
  const Interval sigma_range =
      parse_interval(options, "sigma", {0.1, 2}, "the standard deviation in pixels", {1e-6, 1000});
  if (kernel_size.empty() || kernel_size.size() > 2 || kernel_size.front() % 2 == 0 ||
      kernel_size.back() % 2 == 0) {
    options.reject_value("kernel_size", "use one or two odd numbers");
  }
  return {[=](TransformContext& context) {
    const double sigma = sigma_range.sample_uniform(context.generator);
    context.record_parameters({{"sigma", sigma}});
    add_gaussian_blur(context.plan, sigma, {kernel_size.front(), kernel_size.back()});
  }};
}

Transform make_random_solarize(Options& options) {
  const ChannelValues threshold(
      options, "threshold",
      {options.get_required<double>("threshold", "values at or above this threshold are inverted",
                                    {0, 256})});
  return make_probabilistic_transform(parse_probability(options), [threshold](TransformContext& context) {
    context.plan.add_color_op(ColorOp::solarize, threshold.get_pixel_values(context.plan)[0]);
  });
}

Transform make_random_invert(Options& options) {
  return make_probabilistic_transform(parse_probability(options), [](TransformContext& context) {
    context.plan.add_color_op(ColorOp::solarize, std::numeric_limits<float>::lowest());
  });
}

Transform make_random_posterize(Options& options) {
  const auto bit_count =
      static_cast<float>(options.get_required<int>("bits", "the number of bits to keep per channel", {0, 8}));
  return make_probabilistic_transform(parse_probability(options), [bit_count](TransformContext& context) {
    context.plan.add_color_op(ColorOp::posterize, bit_count);
  });
}

Transform make_random_adjust_sharpness(Options& options) {
  const auto factor = static_cast<float>(
      options.get_required<double>("sharpness_factor", "0 blurs, 1 changes nothing, 2 sharpens", {0, 1000}));
  return make_probabilistic_transform(parse_probability(options), [factor](TransformContext& context) {
    context.plan.stages.emplace_back(Sharpen{factor});
  });
}

template <class StageType>
Transform make_random_stage(Options& options) {
  return make_probabilistic_transform(parse_probability(options), [](TransformContext& context) {
    context.plan.stages.emplace_back(StageType{});
  });
}

Transform make_normalize(Options& options) {
  const ChannelValues mean(
      options, "mean",
      options.get_required<std::vector<double>>("mean", "the per-channel mean, on a scale of 0 to 1"));
  const ChannelValues std_dev(options, "std",
                              options.get_required<std::vector<double>>(
                                  "std", "the per-channel standard deviation, on a scale of 0 to 1", {1e-9}));
  options.get<bool>("inplace", false, "has no effect");
  Rescale rescale;
  for (int c = 0; c < max_channel_count; ++c) {
    rescale.scale[c] = 1 / std_dev.values()[c];
    rescale.bias[c] = -255 * mean.values()[c] / std_dev.values()[c];
  }
  const auto apply_transform = [rescale](TransformContext& context) {
    context.record_parameters();
    context.plan.add_rescale(rescale);
  };
  const auto check_channel_count = [mean, std_dev](int channel_count) {
    mean.check_channel_count(channel_count);
    std_dev.check_channel_count(channel_count);
  };
  return {
      .apply = apply_transform, .traits = {.normalizes = true}, .check_channel_count = check_channel_count};
}

void keep_if_sigma_is_fixed(const ConfigNode& transform, EvaluationBuilder& builder) {
  const auto sigma_range = Options(transform).get_optional<std::vector<double>>("sigma", "");
  if (sigma_range && sigma_range->front() == sigma_range->back()) builder.add_pixel_transform(transform);
}

}  // namespace

std::vector<TransformDefinition> get_color_transforms() {
  return {
      {"ColorJitter", "Changes brightness, contrast, saturation and hue, in random order.", make_color_jitter,
       omit_transform},
      {"RandomPhotometricDistort",
       "Applies each of four color adjustments and a channel permutation at random, as in SSD.",
       make_random_photometric_distort, omit_transform},
      {"GaussianNoise", "Adds independent Gaussian noise to each value.", make_gaussian_noise,
       omit_transform},
      {"RandomGrayscale", "Converts the image to grayscale, and keeps its channel count.",
       make_random_grayscale, keep_if_always_applied},
      {"Grayscale", "Converts the image to grayscale, with 1 or 3 channels.", make_grayscale,
       keep_pixel_transform},
      {"RGB", "Converts a grayscale image to 3 channels.", make_rgb, keep_pixel_transform},
      {"GaussianBlur", "Blurs with a random sigma.", make_gaussian_blur, keep_if_sigma_is_fixed},
      {"RandomSolarize", "Inverts the values at or above a threshold.", make_random_solarize,
       keep_if_always_applied},
      {"RandomInvert", "Inverts all values.", make_random_invert, keep_if_always_applied},
      {"RandomPosterize", "Drops the low bits of each value.", make_random_posterize, keep_if_always_applied},
      {"RandomAdjustSharpness", "Sharpens or blurs the image.", make_random_adjust_sharpness,
       keep_if_always_applied},
      {"RandomAutocontrast", "Stretches each channel to the full intensity range.",
       make_random_stage<Autocontrast>, keep_if_always_applied},
      {"RandomEqualize", "Equalizes each channel's histogram.", make_random_stage<Equalize>,
       keep_if_always_applied},
      {"Normalize", "Subtracts a mean and divides by a standard deviation.", make_normalize,
       keep_pixel_transform},
  };
}

}  // namespace headrace
