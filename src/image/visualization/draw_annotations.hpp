#pragma once

#include <span>
#include <string_view>

#include "image/visualization/rgb_image.hpp"

namespace headrace {

/// Returns the class name of `label`, or its index if `class_names` has no such entry.
std::string get_label_name(int64_t label, std::span<const std::string> class_names);
Rgb get_box_color(int64_t label);

/// Overlays the annotation's mask, which must have the image's size, and draws its boxes with their class
/// names.
void draw_annotation(RgbImage& image, const Annotation& annotation, std::span<const std::string> class_names);

/// Returns the class name or the text, followed by the confidence. Returns an empty string if there is
/// neither.
std::string format_caption(const Annotation& annotation, std::span<const std::string> class_names);

/// Returns `image` downscaled by an integer factor to at most `max_side` pixels per side, and scales
/// `annotation` in place to match.
RgbImage make_thumbnail(const RgbImage& image, Annotation& annotation, int max_side);

struct CaptionedImage {
  RgbImage image;
  std::string caption;
};

/// Arranges `images` in a grid with `column_count` columns, each above its caption.
RgbImage make_image_grid(std::span<const CaptionedImage> images, int column_count);

}  // namespace headrace
