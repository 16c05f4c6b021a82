#pragma once

#include <optional>

#include "data/transforms/arguments.hpp"

namespace headrace {

/// The arguments of torchvision's `affine`. Angles are in degrees, clockwise.
struct AffineParameters {
  double angle = 0;
  std::array<double, 2> translate{};
  double scale = 1;
  std::array<double, 2> shear{};
  /// The center of rotation, in pixels from the top left corner. The default is the image's center.
  std::optional<std::array<double, 2>> center;
  bool expand = false;  ///< Whether the output is enlarged to contain the entire image.
  Interpolation interpolation = Interpolation::nearest;
  std::optional<ChannelArray> fill;
  std::optional<Size> output_size;  ///< The output is centered on the image. The default is the image's size.

  void record_parameters(const TransformContext& context) const;
  Warp make_warp(Size image_size) const;
  void add_to_plan(Plan& plan) const { plan.add_warp(make_warp(plan.size)); }
};

/// Converts `values`, the option `key`, to an interval of angles. A single value means [-value, value].
Interval make_angle_interval(const Options& options, std::string_view key, const std::vector<double>& values);

/// Parses the `interpolation` option of a warp.
Interpolation parse_warp_interpolation(Options& options, const std::string& default_name = "nearest");

}  // namespace headrace
