#pragma once

#include <span>

#include "image/plan/plan.hpp"

// Stage fusion merges an operation into earlier stages if that does not change the result. Every span of
// stages starts with the plan's first stage.

namespace headrace {

/// These functions return false, and change nothing, if the operation needs a separate stage.
bool fuse_crop(std::span<Stage> stages, Rect area);
bool fuse_flip(std::span<Stage> stages, bool is_horizontal);

/// Crops `preceding_stages` to the region that `warp` reads, so that they compute no unused pixels.
void crop_warp_input(std::span<Stage> preceding_stages, Warp& warp);

}  // namespace headrace
