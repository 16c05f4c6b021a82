#pragma once

#include <vector>

#include "core/file_io.hpp"
#include "image/buffer.hpp"
#include "image/codecs/jpeg/huffman.hpp"

namespace headrace::jpeg {

/// The layout of a sequential Huffman scan. An MCU (minimum coded unit) is a group of blocks that are coded
/// together.
struct ScanLayout {
  struct Block {
    int component = 0;
    const HuffmanTable* dc_table = nullptr;
    const HuffmanTable* ac_table = nullptr;
  };
  std::array<Block, 10> blocks;
  int block_count = 0;
  int mcu_count = 0;
  int restart_interval = 0;  ///< In MCUs, or 0 if there are no restart markers.
};

/// The decoder's state between two MCUs. Pack files store this struct, so its layout must not change.
struct ScanState {
  uint32_t bit_offset = 0;  ///< The offset in the scan's data, excluding stuffed bytes and restart markers.
  std::array<int16_t, 4> dc_predictors{};
};
static_assert(sizeof(ScanState) == 12);

/// For each zigzag index, the offset of the coefficient in its block. The DC coefficient has the offset 0. So
/// do the indices beyond the block, because the DC coefficient is written last.
using CoefficientOffsets = std::array<uint8_t, 192>;
constexpr CoefficientOffsets natural_offsets = make_natural_order<192>();

/// The destination of the nonzero coefficients of consecutive MCUs.
struct McuOutput {
  int16_t* const* blocks = nullptr;  ///< One pointer for each block, in scan order. Null skips the MCUs.
  const CoefficientOffsets* offsets = &natural_offsets;
};

/// Provides random access to the MCUs of a scan. Entropy decoding dominates JPEG decoding time, and
/// libjpeg-turbo performs it in full for all MCUs above and on either side of a crop. This reader decodes two
/// coefficients per lookup, skips unneeded MCUs without storing them, and seeks by restart markers or an
/// index.
///
/// Methods return false for corrupt data. They never throw, because libjpeg-turbo calls them.
class ScanReader {
 public:
  /// Starts reading a scan. `data` extends from the end of the scan header to the end of the file. `index` is
  /// empty or the result of `build_index`.
  bool open(const ScanLayout& layout, ByteSpan data, ByteSpan index);
  /// Decodes `mcu_count` MCUs from `mcu_index`, which must be after those of the previous call.
  bool read_mcus(int mcu_index, int mcu_count, McuOutput output);
  /// Finishes the scan after the last `read_mcus`. If that read was in the last MCU row, it decodes the
  /// remainder of the row, so that `extraneous_bytes` includes the end of the scan.
  bool finish_scan(int mcus_per_row);
  /// Reads the entire scan, instead of `read_mcus`. Appends to `out` a 32-bit spacing in MCUs, then the
  /// ScanState at each multiple of that spacing.
  bool build_index(std::vector<uint8_t>& out);
  /// Returns the number of unused nonzero bytes found so far at the end of a restart interval or of the scan.
  int64_t extraneous_bytes() const { return extraneous_bytes_; }
  /// Returns the scan's data without stuffed bytes and restart markers.
  const uint8_t* get_data() const { return data_; }
  /// Returns the end of each restart interval in that data, in bits.
  std::span<const uint32_t> get_segment_end_bits() const {
    return std::span(segment_end_bits_).first((layout_.mcu_count - 1) / segment_mcu_count_ + 1);
  }

 private:
  bool remove_byte_stuffing(ByteSpan data);
  void seek_toward_mcu(int mcu_index);
  bool advance_to_mcu(int mcu_index);
  void count_extraneous_bytes();

  ScanLayout layout_;
  Buffer buffer_;
  const uint8_t* data_ = nullptr;
  std::vector<uint32_t> segment_end_bits_;  ///< The end of each restart interval.
  int segment_mcu_count_ = 0;               ///< The number of MCUs per restart interval.
  ByteSpan index_states_;
  int index_spacing_ = 0;

  int mcu_index_ = 0;
  int segment_index_ = 0;
  ScanState state_;
  int64_t extraneous_bytes_ = 0;
};

/// Decodes `mcu_count` MCUs, starting at `state`. `data` must have `mcu_overrun_bytes` readable bytes after
/// `end_bit`.
bool decode_mcus(const ScanLayout& layout, const uint8_t* data, uint32_t end_bit, ScanState& state,
                 int mcu_count, McuOutput output = {});
/// An upper bound on the bytes that decoding one corrupt MCU reads beyond the end of the data.
constexpr size_t mcu_overrun_bytes = 2600;

}  // namespace headrace::jpeg
