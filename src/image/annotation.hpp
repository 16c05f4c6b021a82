#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "image/box.hpp"
#include "image/pixels.hpp"

namespace headrace {

/// The label of ignored pixels, such as those from outside the image, in a mask with one byte per label.
constexpr uint8_t ignore_label = 255;
/// The label of ignored pixels in a mask with two bytes per label.
constexpr uint16_t wide_ignore_label = 65535;

/// Returns the default label of ignored pixels, which is not one of `class_count` class indices.
constexpr int get_default_ignore_index(int64_t class_count) {
  return class_count > ignore_label ? wide_ignore_label : ignore_label;
}

/// A segmentation mask with one class index per pixel, in row-major order.
struct Mask {
  std::vector<uint16_t> labels;  ///< Ignored pixels have `wide_ignore_label`.
  Size size;
  int class_count = 0;  ///< The number of classes of the model that predicted the mask, or 0.
};

/// The ground truth or the prediction for one image.
struct Annotation {
  std::optional<int64_t> label;
  Mask mask;
  std::vector<Box> boxes;
  std::optional<std::string> text;
  std::optional<float> confidence;  ///< The model's confidence in `label` or `text`.
};

/// The affine transform from an original image to a view of it.
struct ViewTransform {
  Size original_size;
  /// Maps the image's point (x, y) to the view's (m[0] x + m[1] y + m[2], m[3] x + m[4] y + m[5]). The origin
  /// of both is the top left corner of the first pixel.
  std::array<float, 6> image_to_view{1, 0, 0, 0, 1, 0};
};

}  // namespace headrace
