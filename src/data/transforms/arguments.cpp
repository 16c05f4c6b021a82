#include "data/transforms/arguments.hpp"

#include <cmath>

#include "core/error.hpp"

namespace headrace {

double Interval::sample_log_uniform(PhiloxGenerator& generator) const {
  return std::exp(generator.sample_uniform(std::log(low), std::log(high)));
}

Interval make_interval(const Options& options, std::string_view key, const std::vector<double>& values) {
  if (values.empty() || values.size() > 2 || values.front() > values.back())
    options.reject_value(key, "use [min, max]");
  return {values.front(), values.back()};
}

Interval parse_interval(Options& options, std::string_view key, Interval default_value, std::string_view help,
                        ValueRange range) {
  return make_interval(
      options, key,
      options.get<std::vector<double>>(key, {default_value.low, default_value.high}, help, range));
}

Size parse_size(Options& options) {
  const auto size = options.get_required<std::vector<int>>(
      "size", "the size of a square output, or [height, width]", {1, max_dimension});
  if (size.empty() || size.size() > 2) options.reject_value("size", "use one value or [height, width]");
  return {size.back(), size.front()};
}

Interpolation parse_interpolation(Options& options) {
  const std::vector<std::string> names{"nearest", "nearest-exact", "bilinear", "bicubic"};
  return static_cast<Interpolation>(
      std::ranges::find(names,
                        options.get_choice("interpolation", "bilinear", names, "the interpolation mode")) -
      names.begin());
}

bool parse_antialias(Options& options) {
  return options.get<bool>("antialias", true, "applies antialiasing when downscaling");
}

Size compute_resized_size(Size image_size, std::optional<int> shorter_side,
                          std::optional<int> max_longer_side) {
  const auto [shorter_length, longer_length] = std::minmax(image_size.width, image_size.height);
  int64_t new_shorter = shorter_side.value_or(shorter_length);
  int64_t new_longer = new_shorter * longer_length / shorter_length;
  if (max_longer_side && (!shorter_side || new_longer > *max_longer_side)) {
    new_shorter = std::max<int64_t>(*max_longer_side * new_shorter / new_longer, 1);
    new_longer = *max_longer_side;
  }
  const Size portrait_size{static_cast<int>(new_shorter),
                           static_cast<int>(std::min(new_longer, max_image_pixel_count + 1))};
  return image_size.width <= image_size.height ? portrait_size
                                               : Size{portrait_size.height, portrait_size.width};
}

ChannelValues::ChannelValues(const Options& options, std::string_view key,
                             const std::vector<double>& option_values)
    : value_count_(static_cast<int>(option_values.size())), option_key_(options.get_full_key(key)) {
  if (value_count_ < 1 || value_count_ > max_channel_count)
    options.reject_value(
        key, fmt::format("use one value, or one for each of up to {} channels", max_channel_count));
  for (size_t c = 0; c < values_.size(); ++c)
    values_[c] = static_cast<float>(option_values[c % option_values.size()]);
  // As in torchvision, 1.0 is white, for a float image, and the integer 1 is a gray level, for a uint8 image.
  const auto is_float = [](const ConfigNode& value) {
    return value.text.find_first_of(".eE") != std::string::npos;
  };
  const ConfigNode option_node = options.get_resolved_config()[key];
  is_unit_range_ = std::ranges::max(option_values) > 0 && std::ranges::max(option_values) <= 1 &&
                   (is_float(option_node) || std::ranges::any_of(option_node.items, is_float));
}

void ChannelValues::check_channel_count(int channel_count) const {
  if (value_count_ == 1 || value_count_ == channel_count) return;
  if (channel_count == 1 && value_count_ == 3) {
    if (values_[0] == values_[1] && values_[0] == values_[2]) return;
    fail_input("{} has 3 values, but the image has 1 channel; use one value, or put RGB before it",
               option_key_);
  }
  fail_input("{} has {} values, but the image has {} channel{}; use one value, or one for each channel",
             option_key_, value_count_, channel_count, channel_count == 1 ? "" : "s");
}

ChannelArray ChannelValues::get_pixel_values(const Plan& plan) const {
  check_channel_count(plan.channel_count);
  ChannelArray pixel_values = values_;
  for (float& pixel_value : pixel_values) pixel_value *= is_unit_range_ || plan.is_normalized ? 255 : 1;
  return pixel_values;
}

ChannelValues parse_fill(Options& options, double default_value) {
  return {options, "fill",
          options.get<std::vector<double>>("fill", {default_value}, "the fill color outside the image",
                                           {-255, 255})};
}

double parse_probability(Options& options, double default_value) {
  return options.get<double>("p", default_value, "the probability of applying the transform", {0, 1});
}

Transform make_probabilistic_transform(double probability, std::function<void(TransformContext&)> action) {
  return {[probability, action = std::move(action)](TransformContext& context) {
    if (!context.generator.sample_bernoulli(probability)) return;
    context.record_parameters();
    action(context);
  }};
}

Transform require_rgb(Transform transform, std::string_view subject, std::string_view fix) {
  transform.check_channel_count = [subject, fix](int channel_count) {
    if (is_gray_or_rgb(channel_count)) return;
    fail_input(
        "{} requires an RGB or grayscale image, but the image has {} channels; {}, or set channels to {} to "
        "drop the others",
        subject, channel_count, fix, channel_count > 3 ? 3 : 1);
  };
  return transform;
}

void add_gaussian_blur(Plan& plan, double sigma, Size max_kernel_size) {
  // The taps beyond three standard deviations have less than 0.3% of the total weight.
  const int radius = round_half_to_even(3 * sigma);
  if (radius == 0) return;
  plan.stages.emplace_back(Blur{static_cast<float>(sigma), std::min(max_kernel_size.width / 2, radius),
                                std::min(max_kernel_size.height / 2, radius)});
}

std::string_view add_random_channel_permutation(TransformContext& context) {
  constexpr std::array<std::string_view, 6> permutations{"RGB", "RBG", "GRB", "GBR", "BRG", "BGR"};
  const int64_t permutation_index = context.generator.sample_integer(permutations.size());
  context.plan.add_color_op(ColorOp::permute, static_cast<float>(permutation_index));
  return permutations[permutation_index];
}

int round_half_to_even(double value) {
  return static_cast<int>(std::nearbyint(std::clamp(value, -1e9, 1e9)));
}

}  // namespace headrace
