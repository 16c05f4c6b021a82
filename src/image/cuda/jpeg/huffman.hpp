#pragma once

#include "image/cuda/jpeg/batch.hpp"
#include "image/cuda/primitives.hpp"

// Huffman symbol decoding for the JPEG kernels.

namespace headrace::cuda {

/// An entry of a `HuffmanLookup`. It is 0 for a code that is longer than the table's index.
struct HuffmanSymbol {
  /// A block is complete once the index steps of its symbols sum to 64. A larger sum is invalid, unless it is
  /// 128 or more, which only an end-of-block symbol can cause.
  static constexpr uint32_t end_of_block_step = 127;
  HEADRACE_DEVICE static bool is_invalid_block_end(uint32_t zigzag_index) { return zigzag_index - 65 < 63; }

  /// Returns the symbol whose code is at the start of `next_bits` and has at least `min_length` bits.
  HEADRACE_DEVICE static HuffmanSymbol find_symbol(const jpeg::CanonicalCode& code, bool is_dc,
                                                   uint32_t next_bits, int min_length) {
    const jpeg::CanonicalCode::Match match = code.find_code(next_bits >> 16, min_length);
    if (match.length == 0) return {(is_dc ? 65U : 64U) << 9 | 1};
    const uint32_t run_length = match.symbol >> 4;
    const uint32_t value_bit_count = match.symbol & 15;
    const uint32_t index_step =
        is_dc || value_bit_count != 0 || run_length == 15 ? run_length + 1 : end_of_block_step;
    return {index_step << 9 | value_bit_count << 5 | (match.length + value_bit_count)};
  }

  /// Returns the total number of bits in the code and its value.
  HEADRACE_DEVICE uint32_t get_bit_count() const { return entry & 31; }
  /// Returns the number of coefficients that the symbol covers.
  HEADRACE_DEVICE uint32_t get_index_step() const { return entry >> 9; }
  HEADRACE_DEVICE int get_value(uint32_t next_bits) const {
    const uint32_t value_mask = (1U << (entry >> 5 & 15)) - 1;
    return jpeg::extend_sign(next_bits >> (32 - get_bit_count()) & value_mask, value_mask);
  }

  uint32_t entry;
};

HEADRACE_DEVICE HuffmanSymbol decode_symbol(const HuffmanLookup::Table& table,
                                            const jpeg::CanonicalCode& code, bool is_dc, uint32_t next_bits) {
  const HuffmanSymbol symbol{table[next_bits >> (32 - HuffmanLookup::index_bits)]};
  return symbol.entry != 0
             ? symbol
             : HuffmanSymbol::find_symbol(code, is_dc, next_bits, HuffmanLookup::index_bits + 1);
}

/// Reads a big-endian bit stream. It loads up to 12 bytes beyond its bit offset.
class BitReader {
 public:
  HEADRACE_DEVICE BitReader(const uint32_t* words, uint32_t bit_offset)
      : words_(words),
        bit_offset_(bit_offset),
        high_word_(swap_bytes(words[bit_offset / 32])),
        low_word_(swap_bytes(words[bit_offset / 32 + 1])),
        prefetched_word_(words[bit_offset / 32 + 2]) {}

  HEADRACE_DEVICE uint32_t get_bit_offset() const { return bit_offset_; }
  /// Returns the next 32 bits.
  HEADRACE_DEVICE uint32_t peek_bits() const { return funnel_shift_left(high_word_, low_word_, bit_offset_); }

  /// Advances by `bit_count` bits, which must be less than 32.
  HEADRACE_DEVICE void consume_bits(uint32_t bit_count) {
    const uint32_t previous_bit_offset = bit_offset_;
    bit_offset_ += bit_count;
    if (((previous_bit_offset ^ bit_offset_) & 32) == 0) return;
    high_word_ = low_word_;
    low_word_ = swap_bytes(prefetched_word_);
    prefetched_word_ = words_[bit_offset_ / 32 + 2];
  }

 private:
  const uint32_t* words_;
  uint32_t bit_offset_;
  uint32_t high_word_;
  uint32_t low_word_;
  uint32_t prefetched_word_;
};

/// Fills one table of an image's `HuffmanLookup` in each thread block.
struct BuildLookupKernel {
  static constexpr int thread_count = 256;
  struct Shared {};

  HEADRACE_DEVICE static void run(const JpegBatch& batch, int thread_block_index, Shared& /*shared*/) {
    const JpegImage& image = batch.images[thread_block_index / 4];
    const int table_index = thread_block_index % 4;
    const jpeg::CanonicalCode& code =
        batch.get_input<jpeg::ScanTables>(image.tables_offset)->codes[table_index];
    HuffmanLookup::Table& table =
        batch.get_workspace<HuffmanLookup>(image.lookup_offset)->tables[table_index];
    for_each_thread<thread_count>([&](int thread_index) {
      for (uint32_t index = thread_index; index < table.size(); index += thread_count) {
        const uint32_t next_bits = index << (32 - HuffmanLookup::index_bits);
        const bool fits_lookup = next_bits >> 16 < code.code_limits[HuffmanLookup::index_bits];
        table[index] =
            fits_lookup ? HuffmanSymbol::find_symbol(code, table_index % 2 == 0, next_bits, 1).entry : 0;
      }
    });
  }
};

}  // namespace headrace::cuda
