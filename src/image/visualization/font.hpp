#pragma once

#include <string_view>

#include "image/visualization/rgb_image.hpp"

namespace headrace {

constexpr int line_height = 16;

/// Returns the width in pixels of one line of UTF-8 text.
int measure_text_width(std::string_view text);
/// Draws `text` from the top left corner of `area`, clipped to `area` and to the image.
void draw_text(RgbImage& image, Rect area, std::string_view text, Rgb color);

}  // namespace headrace
