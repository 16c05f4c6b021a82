#pragma once

#include "image/codecs/mask_decoder.hpp"
#include "image/mask.hpp"

// Converts anti-aliased and JPEG masks of two classes to binary masks.

namespace headrace {

/// The lowest gray level or alpha value of the foreground.
constexpr int foreground_threshold = 128;

/// Returns the gray level that an image viewer shows for each pixel, as one byte. The result may point into
/// `mask` or `buffer`. Throws InputError for a colored pixel.
ImageView convert_to_gray_levels(const RawMask& mask, Buffer& buffer);

/// Throws InputError if `levels` has an area of one intermediate level. Such an area is a third class,
/// because interpolation and compression produce intermediate levels only near edges.
void check_no_intermediate_area(const ImageView& levels, bool is_lossy);

/// Returns 255 where `levels` is at least `foreground_threshold`, and 0 elsewhere.
ImageView apply_threshold(const ImageView& levels, Buffer& buffer);

}  // namespace headrace
