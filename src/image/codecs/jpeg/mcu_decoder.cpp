// The inner loop of the entropy decoder. It is scalar code; Highway's dynamic dispatch only enables newer
// shift instructions.

#include <bit>
#include <cstring>

#include "image/codecs/jpeg/scan_reader.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/codecs/jpeg/mcu_decoder.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::jpeg::HWY_NAMESPACE {
namespace {

struct BitReader {
  const uint8_t* next_byte;
  uint64_t bit_buffer = 0;  // The next bit is the most significant.
  uint64_t valid_bit_count = 0;

  // Refills the buffer to at least 56 valid bits, without branching.
  HWY_INLINE void refill_buffer() {
    uint64_t word = 0;
    std::memcpy(&word, next_byte, sizeof word);
    bit_buffer |= __builtin_bswap64(word) >> valid_bit_count;
    next_byte += (valid_bit_count ^ 63) >> 3;
    valid_bit_count |= 56;
  }

  HWY_INLINE void consume_bits(uint64_t bit_count) {
    bit_buffer <<= bit_count;
    valid_bit_count -= bit_count;
  }

  HWY_INLINE int peek_value(const HuffmanEntry& entry) const {
    return extend_sign(std::rotl(bit_buffer, entry.bit_count) & entry.value_mask, entry.value_mask);
  }

  // An entry consumes at most 31 bits, so the lookup does not depend on the refill.
  template <int LookupBits>
  HWY_INLINE const HuffmanEntry* peek_entry(const HuffmanTable& table, HuffmanEntry& long_code_entry,
                                            bool& is_corrupt) {
    const HuffmanEntry* entry = table.get_lookup() + (bit_buffer >> (64 - LookupBits));
    refill_buffer();
    if (HWY_LIKELY(entry->bit_count != 0)) return entry;
    long_code_entry = table.decode_long_code(bit_buffer >> 48);
    if (long_code_entry.bit_count == 0) {
      is_corrupt = true;
      long_code_entry.index_step = 64;
    }
    return &long_code_entry;
  }
};

template <bool StoreCoefficients>
HWY_INLINE void decode_block(const ScanLayout::Block& tables, BitReader& reader, int16_t& dc_predictor,
                             int16_t* block, const uint8_t* offsets, bool& is_corrupt) {
  HuffmanEntry long_code_entry;
  const HuffmanEntry* entry =
      reader.peek_entry<HuffmanTable::dc_lookup_bits>(*tables.dc_table, long_code_entry, is_corrupt);
  dc_predictor = static_cast<int16_t>(dc_predictor + reader.peek_value(*entry));
  reader.consume_bits(entry->bit_count);

  const HuffmanTable& ac_table = *tables.ac_table;
  for (size_t zigzag_index = 0;;) {
    entry = reader.peek_entry<HuffmanTable::ac_lookup_bits>(ac_table, long_code_entry, is_corrupt);
    const uint64_t total_bit_count = entry->bit_count;
    const size_t first_index = zigzag_index + entry->first_index_step;
    zigzag_index += entry->index_step;
    if constexpr (StoreCoefficients) {
      const auto last_value = static_cast<int16_t>(reader.peek_value(*entry));
      block[offsets[first_index]] = entry->first_value;
      block[offsets[zigzag_index]] = last_value;
    }
    if (zigzag_index < 63) {
      reader.consume_bits(total_bit_count);
      continue;
    }
    // If the first coefficient completes the block, the second code belongs to the next block.
    const uint64_t first_bit_count = entry->first_bit_count;
    reader.consume_bits(first_index >= 63 ? first_bit_count : total_bit_count);
    if (HWY_UNLIKELY((first_index == 63 ? 0 : entry->value_mask != 0 ? zigzag_index : first_index) > 63))
      is_corrupt = true;
    break;
  }
  if constexpr (StoreCoefficients) block[0] = dc_predictor;
}

template <bool StoreCoefficients>
bool decode_mcu_range(const ScanLayout& layout, const uint8_t* data, uint32_t end_bit, ScanState& state,
                      int mcu_count, McuOutput output) {
  if (state.bit_offset > end_bit) return false;
  BitReader reader{data + state.bit_offset / 8};
  reader.refill_buffer();
  reader.consume_bits(state.bit_offset % 8);
  bool is_corrupt = false;
  for (int mcu_index = 0; mcu_index < mcu_count; ++mcu_index) {
    for (int i = 0; i < layout.block_count; ++i) {
      const ScanLayout::Block& tables = layout.blocks[i];
      decode_block<StoreCoefficients>(tables, reader, state.dc_predictors[tables.component],
                                      StoreCoefficients ? *output.blocks++ : nullptr, output.offsets->data(),
                                      is_corrupt);
    }
    state.bit_offset = static_cast<uint32_t>((reader.next_byte - data) * 8 - reader.valid_bit_count);
    if (is_corrupt || state.bit_offset > end_bit) return false;
  }
  return true;
}

bool decode_mcus_for_target(const ScanLayout& layout, const uint8_t* data, uint32_t end_bit, ScanState& state,
                            int mcu_count, McuOutput output) {
  return (output.blocks != nullptr ? decode_mcu_range<true> : decode_mcu_range<false>)(layout, data, end_bit,
                                                                                       state, mcu_count,
                                                                                       output);
}

}  // namespace
}  // namespace headrace::jpeg::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::jpeg {

HWY_EXPORT(decode_mcus_for_target);
bool decode_mcus(const ScanLayout& layout, const uint8_t* data, uint32_t end_bit, ScanState& state,
                 int mcu_count, McuOutput output) {
  return HWY_DYNAMIC_DISPATCH(decode_mcus_for_target)(layout, data, end_bit, state, mcu_count, output);
}

}  // namespace headrace::jpeg
#endif
