#pragma once

#include <cstdint>

namespace headrace::png {

/// Reverses a PNG filter on the first `pixel_count` pixels of `row`, in place. `previous_row` is already
/// unfiltered, and `pixel_bytes` is 1, 2, 3, 4, 6 or 8. Two bytes after each row must be readable. Returns
/// false if `filter_type` is unknown.
bool unfilter_row(int filter_type, int pixel_bytes, int pixel_count, const uint8_t* previous_row,
                  uint8_t* row);

/// Like `unfilter_row` for one-byte pixels, but much faster if most adjacent pixels are equal, as in a mask.
bool unfilter_mask_row(int filter_type, int pixel_count, const uint8_t* previous_row, uint8_t* row);

}  // namespace headrace::png
