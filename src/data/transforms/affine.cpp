#include "data/transforms/affine.hpp"

#include <cmath>
#include <numbers>

namespace headrace {
namespace {

constexpr double max_degrees = 36000;

double to_radians(double degrees) { return degrees * std::numbers::pi / 180; }

// Returns the extent, in pixels, of the transformed corners along one axis, with Pillow's rounding.
int compute_expanded_extent(double x_coefficient, double y_coefficient, double shift, Size image_size,
                            int extent) {
  const double half_extent =
      (std::abs(x_coefficient) * image_size.width + std::abs(y_coefficient) * image_size.height) / 2;
  const auto compute_edge = [&](double offset) {
    return std::trunc((shift + extent / 2.0 + offset) * 1e4) / 1e4;
  };
  return round_half_to_even(std::ceil(compute_edge(half_extent)) - std::floor(compute_edge(-half_extent)));
}

Interval parse_degrees(Options& options) {
  return make_angle_interval(options, "degrees",
                             options.get_required<std::vector<double>>(
                                 "degrees", "the maximum rotation angle in either direction, or [min, max]",
                                 {-max_degrees, max_degrees}));
}

std::optional<std::array<double, 2>> parse_pair(Options& options, std::string_view key, std::string_view help,
                                                ValueRange range) {
  const auto values = options.get_optional<std::vector<double>>(key, help, range);
  if (!values) return {};
  if (values->size() != 2) options.reject_value(key, "use two values");
  return std::array{values->front(), values->back()};
}

std::optional<std::array<double, 2>> parse_center(Options& options) {
  return parse_pair(options, "center", "the center of rotation [x, y]; defaults to the image center",
                    {-max_dimension, max_dimension});
}

Transform make_random_rotation(Options& options) {
  const Interval degrees = parse_degrees(options);
  AffineParameters base_parameters;
  base_parameters.interpolation = parse_warp_interpolation(options);
  base_parameters.expand =
      options.get<bool>("expand", false, "enlarges the output to contain the entire rotated image");
  base_parameters.center = parse_center(options);
  const ChannelValues fill = parse_fill(options);
  return {[=](TransformContext& context) {
    AffineParameters affine = base_parameters;
    affine.angle = -degrees.sample_uniform(context.generator);
    affine.fill = fill.get_pixel_values(context.plan);
    context.record_parameters({{"angle", -affine.angle}});
    affine.add_to_plan(context.plan);
  }};
}

std::array<Interval, 2> parse_shear(Options& options) {
  const auto values = options.get_optional<std::vector<double>>(
      "shear", "the x shear angle, in the format of `degrees`, or [min_x, max_x, min_y, max_y]",
      {-89.9, 89.9});
  if (!values) return {};
  if (values->size() != 4) return {make_angle_interval(options, "shear", *values), Interval{}};
  return {make_interval(options, "shear", {(*values)[0], (*values)[1]}),
          make_interval(options, "shear", {(*values)[2], (*values)[3]})};
}

Transform make_random_affine(Options& options) {
  const Interval degrees = parse_degrees(options);
  const auto max_translation =
      parse_pair(options, "translate", "the maximum translation, as fractions of [width, height]", {0, 1})
          .value_or(std::array<double, 2>{});
  const Interval scale = make_interval(
      options, "scale",
      options.get_optional<std::vector<double>>("scale", "the [min, max] scale factor", {1e-3, 1e3})
          .value_or(std::vector{1.0}));
  const auto shear = parse_shear(options);
  AffineParameters base_parameters;
  base_parameters.interpolation = parse_warp_interpolation(options);
  const ChannelValues fill = parse_fill(options);
  base_parameters.center = parse_center(options);
  return {[=](TransformContext& context) {
    PhiloxGenerator& generator = context.generator;
    const auto sample_translation = [&](double max_offset) {
      return 1.0 * round_half_to_even(generator.sample_uniform(-max_offset, max_offset));
    };
    AffineParameters affine = base_parameters;
    affine.angle = degrees.sample_uniform(generator);
    affine.translate = {sample_translation(max_translation[0] * context.plan.size.width),
                        sample_translation(max_translation[1] * context.plan.size.height)};
    affine.scale = scale.sample_uniform(generator);
    affine.shear = {shear[0].sample_uniform(generator), shear[1].sample_uniform(generator)};
    affine.fill = fill.get_pixel_values(context.plan);
    affine.record_parameters(context);
    affine.add_to_plan(context.plan);
  }};
}

}  // namespace

void AffineParameters::record_parameters(const TransformContext& context) const {
  context.record_parameters({{"angle", angle},
                             {"translate_x", translate[0]},
                             {"translate_y", translate[1]},
                             {"scale", scale},
                             {"shear_x", shear[0]},
                             {"shear_y", shear[1]}});
}

Warp AffineParameters::make_warp(Size image_size) const {
  // The forward transform shears along x, then along y, and then rotates and scales. (a b; c d) is its
  // inverse.
  const double angle_radians = to_radians(angle);
  const double slope_x = std::tan(to_radians(shear[0]));
  const double slope_y = std::tan(to_radians(shear[1]));
  const double c = (slope_y * std::cos(angle_radians) - std::sin(angle_radians)) / scale;
  const double d = (slope_y * std::sin(angle_radians) + std::cos(angle_radians)) / scale;
  const double a = std::cos(angle_radians) / scale + slope_x * c;
  const double b = std::sin(angle_radians) / scale + slope_x * d;

  // Until the last step, coordinates are relative to the center of each image.
  const double pivot_x = center ? (*center)[0] - image_size.width / 2.0 : 0;
  const double pivot_y = center ? (*center)[1] - image_size.height / 2.0 : 0;
  const double shift_x = pivot_x - a * (pivot_x + translate[0]) - b * (pivot_y + translate[1]);
  const double shift_y = pivot_y - c * (pivot_x + translate[0]) - d * (pivot_y + translate[1]);
  Size size = output_size.value_or(image_size);
  if (expand)
    size = {compute_expanded_extent(a, b, shift_x, image_size, image_size.width),
            compute_expanded_extent(c, d, shift_y, image_size, image_size.height)};
  // A 90-degree rotation about the center swaps width and height exactly, regardless of the rounding above.
  if (expand && !center && std::abs(std::remainder(angle, 180)) == 90)
    size = {image_size.height, image_size.width};

  const double center_x = (size.width - 1) / 2.0;
  const double center_y = (size.height - 1) / 2.0;
  const std::array matrix{a, b, shift_x - a * center_x - b * center_y + (image_size.width - 1) / 2.0,
                          c, d, shift_y - c * center_x - d * center_y + (image_size.height - 1) / 2.0};
  Warp warp{.size = size,
            .interpolation = interpolation,
            .fade_edge_to_black = fill.has_value(),
            .fill = fill.value_or(ChannelArray{})};
  std::ranges::transform(matrix, warp.matrix.begin(), [](double value) { return static_cast<float>(value); });
  return warp;
}

Interval make_angle_interval(const Options& options, std::string_view key,
                             const std::vector<double>& values) {
  return make_interval(options, key, values.size() == 1 ? std::vector{-values[0], values[0]} : values);
}

Interpolation parse_warp_interpolation(Options& options, const std::string& default_name) {
  const std::string name = options.get_choice("interpolation", default_name,
                                              {"nearest", "bilinear", "bicubic"}, "the interpolation mode");
  if (name == "nearest") return Interpolation::nearest;
  return name == "bilinear" ? Interpolation::bilinear : Interpolation::bicubic;
}

std::vector<TransformDefinition> get_affine_transforms() {
  return {
      {"RandomRotation", "Rotates the image counterclockwise by a random angle.", make_random_rotation,
       omit_transform},
      {"RandomAffine", "Applies a random rotation, translation, scale and shear.", make_random_affine,
       omit_transform},
  };
}

}  // namespace headrace
