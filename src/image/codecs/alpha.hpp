#pragma once

#include <array>
#include <optional>

#include "image/buffer.hpp"
#include "image/pixels.hpp"

// Removes the alpha channel without losing the content that only it holds. In this file, pixels are uint8 or
// uint16, and have one to three color channels followed by unassociated alpha.

namespace headrace {

using BackgroundColor = std::array<int, 3>;

bool is_opaque(const ImageView& pixels, Rect region);

/// Returns the color to composite the entire image `pixels` over, or nullopt if the color channels hold the
/// content and alpha can be dropped. docs/images.md states the rule.
std::optional<BackgroundColor> select_background(const ImageView& pixels);

/// Returns the first `channel_count` color channels of `region`, composited over `background`.
ImageView composite_pixels(const ImageView& pixels, Rect region, int channel_count,
                           BackgroundColor background, Buffer& buffer);

}  // namespace headrace
