#pragma once

#include "data/transforms/transform_context.hpp"

// Parses the argument types that several transforms share.

namespace headrace {

/// The maximum height or width that an argument may specify, in pixels.
constexpr int max_dimension = 65535;

/// The bounds from which a transform samples a parameter.
struct Interval {
  double low = 0;
  double high = 0;

  double sample_uniform(PhiloxGenerator& generator) const { return generator.sample_uniform(low, high); }
  double sample_log_uniform(PhiloxGenerator& generator) const;
};

/// Converts `values`, the option `key`, to an interval. They must be [min, max], or one value for both
/// bounds.
Interval make_interval(const Options& options, std::string_view key, const std::vector<double>& values);
Interval parse_interval(Options& options, std::string_view key, Interval default_value, std::string_view help,
                        ValueRange range);

/// Parses the `size` option: one value for a square, or [height, width].
Size parse_size(Options& options);

/// Parses the `interpolation` option of a resize.
Interpolation parse_interpolation(Options& options);
/// Parses the `antialias` option of a resize.
bool parse_antialias(Options& options);

/// Returns the size with the aspect ratio of `image_size` and the given `shorter_side`. The result is scaled
/// down if its longer side would exceed `max_longer_side`.
Size compute_resized_size(Size image_size, std::optional<int> shorter_side,
                          std::optional<int> max_longer_side);

/// An option that has one value for all channels, or one value per channel.
class ChannelValues {
 public:
  ChannelValues(const Options& options, std::string_view key, const std::vector<double>& option_values);

  /// Returns the values as the user specified them. A single value is repeated for all channels.
  const ChannelArray& values() const { return values_; }
  /// Returns the values in the plan's units. Before Normalize, they are 0-255 intensities, unless they are
  /// floats from 0 to 1.
  ChannelArray get_pixel_values(const Plan& plan) const;
  /// Throws InputError unless there is one value, or one for each of `channel_count` channels.
  void check_channel_count(int channel_count) const;

 private:
  ChannelArray values_{};
  int value_count_;
  bool is_unit_range_ = false;
  std::string option_key_;
};

/// Parses the `fill` option.
ChannelValues parse_fill(Options& options, double default_value = 0);

/// Parses the probability option `p`.
double parse_probability(Options& options, double default_value = 0.5);

/// Returns a transform that runs `action` with the given `probability`.
Transform make_probabilistic_transform(double probability, std::function<void(TransformContext&)> action);

/// Returns `transform` with a check that rejects multi-band images. `subject` names what needs RGB, and `fix`
/// is the advice in the error message.
Transform require_rgb(Transform transform, std::string_view subject, std::string_view fix = "remove it");

/// Appends a Gaussian blur whose kernel is at most `max_kernel_size`.
void add_gaussian_blur(Plan& plan, double sigma, Size max_kernel_size = {max_dimension, max_dimension});

/// Appends one of the six permutations of the color channels, and returns its name, such as "BGR".
std::string_view add_random_channel_permutation(TransformContext& context);

/// Rounds to the nearest integer, with ties to even, as Python does.
int round_half_to_even(double value);

}  // namespace headrace
