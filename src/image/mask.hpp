#pragma once

#include <bit>
#include <cstring>

#include "image/pixels.hpp"

// A mask is an ImageView with one byte per label, or two (`channel_count` is 2, little-endian) if it has
// labels of 255 or more. In both cases, the value with all bits set marks an ignored pixel.

namespace headrace {

static_assert(std::endian::native == std::endian::little);

/// Returns the value of ignored pixels in a mask with `label_bytes` bytes per label.
constexpr uint32_t get_ignore_value(int label_bytes) { return (uint32_t{1} << 8 * label_bytes) - 1; }

/// A run of consecutive equal pixels in one row.
struct MaskRun {
  uint32_t value = 0;  ///< The pixel's bytes as a little-endian integer.
  int x = 0;
  int y = 0;
  int length = 0;
};

namespace detail {

template <int PixelBytes, class Callback>
void for_each_run(const ImageView& mask, const Callback& callback) {
  const int end = mask.region.width * PixelBytes;
  for (int y = 0; y < mask.region.height; ++y) {
    const uint8_t* row = mask.at(0, y);
    for (int start = 0; start < end;) {
      // A run ends at the first byte that differs from the same byte of the previous pixel.
      int offset = start + PixelBytes;
      uint64_t difference = 0;
      for (uint64_t previous_bytes = 0; offset + 8 <= end; offset += 8) {
        std::memcpy(&difference, row + offset, 8);
        std::memcpy(&previous_bytes, row + offset - PixelBytes, 8);
        difference ^= previous_bytes;
        if (difference != 0) break;
      }
      if (difference != 0) offset += std::countr_zero(difference) / 8;
      while (difference == 0 && offset < end && row[offset] == row[offset - PixelBytes]) ++offset;
      MaskRun run{0, start / PixelBytes, y, (offset - start) / PixelBytes};
      std::memcpy(&run.value, row + start, PixelBytes);
      callback(run);
      start += run.length * PixelBytes;
    }
  }
}

}  // namespace detail

/// Calls `callback(MaskRun)` for each run, in order. `mask` is an entire image with 1 to 3 bytes per pixel.
/// Masks consist mostly of long runs, so this is faster than visiting each pixel.
template <class Callback>
void for_each_run(const ImageView& mask, const Callback& callback) {
  if (mask.channel_count == 1) detail::for_each_run<1>(mask, callback);
  if (mask.channel_count == 2) detail::for_each_run<2>(mask, callback);
  if (mask.channel_count == 3) detail::for_each_run<3>(mask, callback);
}

}  // namespace headrace
