#pragma once

#include "image/codecs/jpeg/baseline_scan.hpp"
#include "image/cuda/primitives.hpp"

// These types are the arguments of the JPEG kernels. Pointers are device pointers, and offsets are in bytes.
// A block is an 8x8 block of coefficients, and a group is the work of one CUDA thread block.

namespace headrace::cuda {

/// The entropy-coded data is split into chunks of this size, and one thread decodes each chunk.
constexpr uint32_t jpeg_chunk_bits = 1024;
/// The number of chunks per thread block.
constexpr int jpeg_chunks_per_group = 256;
/// The number of 8x8 blocks per thread block in the IDCT kernel.
constexpr int jpeg_blocks_per_group = 128;
/// The number of pixels per thread block in the color conversion kernel.
constexpr int jpeg_pixels_per_group = 4096;
/// The limit on a file's entropy-coded data. A bit position must fit in 28 bits of a `DecoderState`.
constexpr size_t max_jpeg_scan_bytes = size_t{16} << 20;

/// The position between two blocks: 16 * the bit position + the index of the next block in its MCU.
using DecoderState = uint32_t;

/// One restart interval, or the entire scan of a file without restart markers.
struct JpegSegment {
  uint32_t begin_bit;
  uint32_t end_bit;
  int first_chunk;
};

/// The number of blocks in a range of the scan, and each component's sum of DC differences, modulo 2^32.
struct BlockTotals {
  uint32_t block_count;
  std::array<uint32_t, 3> dc_sums;
};

/// The result of decoding one chunk. A block belongs to the chunk in which it begins.
struct JpegChunk {
  DecoderState start_state;
  DecoderState end_state;
  uint32_t first_invalid_block;  ///< The index within the chunk, or UINT32_MAX if all blocks are valid.
  BlockTotals totals;
  BlockTotals preceding_totals;  ///< The sum over all earlier chunks of the image.
};

/// The input of one block's IDCT.
struct alignas(8) BlockLocation {
  uint32_t ac_bit;  ///< The bit position of the first AC code.
  int dc;
};

/// The lookup tables of one image, in the order of `jpeg::ScanTables::codes`. See `HuffmanSymbol`.
struct alignas(16) HuffmanLookup {
  static constexpr int index_bits = 11;
  using Table = std::array<uint16_t, 1 << index_bits>;

  std::array<Table, 4> tables;
};

struct JpegImage {
  jpeg::ScanGeometry geometry;
  Rect mcu_region;  ///< The MCUs to reconstruct.
  int segment_count = 0;
  int chunk_count = 0;
  uint32_t bit_count = 0;

  // Offsets into `JpegBatch::input`.
  size_t data_offset = 0;
  size_t tables_offset = 0;
  size_t segments_offset = 0;

  // Offsets into `JpegBatch::workspace`.
  size_t lookup_offset = 0;
  size_t chunks_offset = 0;
  size_t locations_offset = 0;  ///< One `BlockLocation` for each block in the rows of `mcu_region`.
  std::array<size_t, 3> plane_offsets{};
  size_t pixels_offset = 0;  ///< RGBX pixels of `mcu_region`. A grayscale image has only its plane.

  /// Returns the size of a component's plane, which covers `mcu_region`, in blocks.
  constexpr Size get_plane_block_grid(int component) const {
    const Size mcu_block_grid = component == 0 ? geometry.luma_block_grid : Size{1, 1};
    return {mcu_region.width * mcu_block_grid.width, mcu_region.height * mcu_block_grid.height};
  }
};

/// The work of one thread block: group `index` of an image, or of one of its components.
struct JpegWorkItem {
  int image_index;
  int component;
  int index;
};

struct JpegWorkList {
  const JpegWorkItem* items = nullptr;
  int count = 0;
};

struct JpegBatch {
  const JpegImage* images = nullptr;
  int image_count = 0;
  JpegWorkList chunk_groups;
  JpegWorkList block_groups;
  JpegWorkList pixel_groups;
  const uint8_t* input = nullptr;
  uint8_t* workspace = nullptr;
  /// One flag for each image, in pinned host memory. It is set where the pixels might differ from the CPU's.
  uint8_t* failure_flags = nullptr;

  template <class T>
  HEADRACE_DEVICE const T* get_input(size_t offset) const {
    return reinterpret_cast<const T*>(input + offset);
  }
  template <class T>
  HEADRACE_DEVICE T* get_workspace(size_t offset) const {
    return reinterpret_cast<T*>(workspace + offset);
  }
};

}  // namespace headrace::cuda
