// Implements RandomPerspective.

#include "data/transforms/affine.hpp"
#include "image/plan/homography.hpp"

namespace headrace {
namespace {

/// The top left, top right, bottom right and bottom left corners of a quadrilateral, each as (x, y).
using Corners = std::array<std::array<double, 2>, 4>;

/// Returns the homography that maps the unit square to `corners` (Heckbert, "Fundamentals of Texture Mapping
/// and Image Warping").
Homography map_unit_square(const Corners& corners) {
  const auto [x0, y0] = corners[0];
  const auto [x1, y1] = corners[1];
  const auto [x2, y2] = corners[2];
  const auto [x3, y3] = corners[3];
  const double x_sum = x0 - x1 + x2 - x3;
  const double y_sum = y0 - y1 + y2 - y3;
  const double determinant = (x1 - x2) * (y3 - y2) - (x3 - x2) * (y1 - y2);
  const double g = x_sum * (y3 - y2) - (x3 - x2) * y_sum;
  const double h = (x1 - x2) * y_sum - x_sum * (y1 - y2);
  return {{determinant * (x1 - x0) + g * x1, determinant * (x3 - x0) + h * x3, determinant * x0,
           determinant * (y1 - y0) + g * y1, determinant * (y3 - y0) + h * y3, determinant * y0, g, h,
           determinant}};
}

Corners sample_corners(PhiloxGenerator& generator, Size size, double distortion_scale) {
  const auto sample_coordinate = [&](int extent, bool is_far_side) {
    const int half_extent = extent / 2;
    const int64_t inset = generator.sample_integer(static_cast<int>(distortion_scale * half_extent) + 1);
    return static_cast<double>(is_far_side ? extent - 1 - inset : inset);
  };
  Corners corners;
  for (int index = 0; index < 4; ++index)
    corners[index] = {sample_coordinate(size.width, index == 1 || index == 2),
                      sample_coordinate(size.height, index >= 2)};
  return corners;
}

Transform make_random_perspective(Options& options) {
  const double distortion_scale = options.get<double>(
      "distortion_scale", 0.5, "how far a corner may move inward, as a fraction of half the image", {0, 1});
  const double probability = parse_probability(options);
  const Interpolation interpolation = parse_warp_interpolation(options, "bilinear");
  const ChannelValues fill = parse_fill(options);
  return {[=](TransformContext& context) {
    if (!context.generator.sample_bernoulli(probability)) return;
    const Size size = context.plan.size;
    const Corners corners = sample_corners(context.generator, size, distortion_scale);
    const Homography image_to_square{{1.0 * size.height - 1, 0, 0, 0, 1.0 * size.width - 1, 0, 0, 0,
                                      (size.width - 1.0) * (size.height - 1.0)}};
    const Homography input_to_output = map_unit_square(corners) * image_to_square;
    // Three corners can be collinear only in a tiny image, or at the largest distortion.
    if (input_to_output.compute_determinant() == 0) return;
    context.record_parameters({{"top_left_x", corners[0][0]},
                               {"top_left_y", corners[0][1]},
                               {"top_right_x", corners[1][0]},
                               {"top_right_y", corners[1][1]},
                               {"bottom_right_x", corners[2][0]},
                               {"bottom_right_y", corners[2][1]},
                               {"bottom_left_x", corners[3][0]},
                               {"bottom_left_y", corners[3][1]}});
    Warp warp{.size = size,
              .interpolation = interpolation,
              .fade_edge_to_black = true,
              .fill = fill.get_pixel_values(context.plan)};
    input_to_output.assign_to_warp(warp);
    context.plan.add_warp(warp);
  }};
}

}  // namespace

std::vector<TransformDefinition> get_perspective_transforms() {
  return {{"RandomPerspective", "Moves the image's corners inward by random distances.",
           make_random_perspective, omit_transform}};
}

}  // namespace headrace
