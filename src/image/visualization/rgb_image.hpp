#pragma once

#include <string>

#include "image/annotation.hpp"

namespace headrace {

using Rgb = std::array<uint8_t, 3>;

/// An RGB image that owns its pixels, for visualization.
struct RgbImage {
  RgbImage() = default;
  RgbImage(Size size, Rgb color) : pixels(size.get_area(), color), size(size) {}
  /// Copies the region of `view`, and maps `range` to 0-255. It shows the first three channels, or the first
  /// as gray if there are fewer.
  explicit RgbImage(const ImageView& view, IntensityRange range = {});

  Rgb& at(int x, int y) { return pixels[int64_t{y} * size.width + x]; }
  const Rgb& at(int x, int y) const { return pixels[int64_t{y} * size.width + x]; }

  std::vector<Rgb> pixels;
  Size size;
};

/// Returns the color of a class index in the Pascal VOC palette.
Rgb get_class_color(uint16_t label);

// These functions return the contents of an image file.
std::string encode_png(const RgbImage& image);
std::string encode_jpeg(const RgbImage& image);
/// Encodes the class indices unchanged: with `get_class_color` as the palette if the mask has at most 255
/// classes, and otherwise as 16-bit grayscale.
std::string encode_png(const Mask& mask);

}  // namespace headrace
