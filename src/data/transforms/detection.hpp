#pragma once

#include "data/transforms/arguments.hpp"

namespace headrace {

/// The gray value with which detection images are padded.
constexpr double detection_fill = 114;

/// A resize that preserves the aspect ratio, followed by padding to `size`.
struct Letterbox {
  Size size;
  bool is_centered = true;
  bool allows_upscaling = true;
  Interpolation interpolation = Interpolation::bilinear;
  bool antialias = true;

  /// Resizes the plan to fit inside `size`, preserving the aspect ratio.
  void resize_to_fit(Plan& plan) const;
  /// Calls `resize_to_fit`, and then pads the plan to `size` with `fill`.
  void resize_and_pad(TransformContext& context, const ChannelValues& fill) const;
};

}  // namespace headrace
