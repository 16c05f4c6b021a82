#pragma once

#include <span>

#include "image/codecs/jpeg/huffman.hpp"
#include "image/pixels.hpp"

namespace headrace::jpeg {

/// The maximum total number of nonzero bytes after the last blocks of a file's restart intervals. Some
/// cameras write a few. More indicate corruption.
constexpr int max_extraneous_bytes = 4;

/// The block structure of a grayscale scan, or of a YCbCr scan whose MCU has one block of Cb and one of Cr.
struct ScanGeometry {
  Size size;  ///< The image's size in pixels, as stored.
  int component_count = 3;
  Size luma_block_grid;       ///< The size of one MCU in luma blocks.
  Size mcu_grid;              ///< The image's size in MCUs.
  int segment_mcu_count = 0;  ///< The restart interval, or the total MCU count if there is none.

  constexpr int get_mcu_block_count() const {
    return luma_block_grid.width * luma_block_grid.height + component_count - 1;
  }
  Size get_mcu_size() const { return {8 * luma_block_grid.width, 8 * luma_block_grid.height}; }
  /// Returns the MCUs that the pixels of `region` depend on.
  Rect get_mcu_region(Rect region) const {
    // The upsampler reads one adjacent chroma sample on each side.
    const Size margin{luma_block_grid.width == 2 ? 1 : 0, luma_block_grid.height == 2 ? 1 : 0};
    const Size mcu_size = get_mcu_size();
    const int left = std::max(region.x - margin.width, 0) / mcu_size.width;
    const int top = std::max(region.y - margin.height, 0) / mcu_size.height;
    const int right = (region.get_right() + margin.width + mcu_size.width - 1) / mcu_size.width;
    const int bottom = (region.get_bottom() + margin.height + mcu_size.height - 1) / mcu_size.height;
    return intersect_rects({left, top, right - left, bottom - top}, Rect::from_size(mcu_grid));
  }
};

struct alignas(16) ScanTables {
  std::array<std::array<uint16_t, 64>, 3> quantizers;  ///< For each component, in zigzag order.
  std::array<CanonicalCode, 4> codes;                  ///< Luma DC, luma AC, chroma DC and chroma AC.
};

/// The data that a GPU needs to decode a sequential JPEG. Its pointers are valid until the decoder's next
/// call.
struct BaselineScan {
  ScanGeometry geometry;
  ScanTables tables;
  /// The entropy-coded data without stuffed bytes and markers, followed by `mcu_overrun_bytes` readable
  /// bytes.
  const uint8_t* data = nullptr;
  std::span<const uint32_t> segment_end_bits;  ///< One for each restart interval.
};

}  // namespace headrace::jpeg
