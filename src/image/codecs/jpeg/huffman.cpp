#include "image/codecs/jpeg/huffman.hpp"

#include <algorithm>
#include <bit>

namespace headrace::jpeg {
namespace {

constexpr int max_zero_run = 15;
constexpr int end_of_block_step = 64;

int get_code_length(const HuffmanEntry& entry) { return entry.bit_count - std::bit_width(entry.value_mask); }

}  // namespace

CanonicalCode CanonicalCode::from_spec(const HuffmanSpec& spec) {
  CanonicalCode result{.symbols = spec.symbols};
  for (int length = 1, code = 0, index = 0; length <= 16; ++length, code *= 2) {
    result.offsets[length] = index - code;
    code += spec.counts[length - 1];
    index += spec.counts[length - 1];
    result.code_limits[length] = code << (16 - length);
  }
  return result;
}

HuffmanEntry HuffmanTable::make_single_entry(uint8_t symbol, int length) const {
  const int run_length = symbol >> 4;
  const int value_bit_count = symbol & 15;
  const auto bit_count = static_cast<uint8_t>(length + value_bit_count);
  const auto index_step = static_cast<uint8_t>(
      value_bit_count == 0 && run_length != max_zero_run ? end_of_block_step : run_length + 1);
  return {.bit_count = bit_count,
          .index_step = index_step,
          .first_bit_count = bit_count,
          .value_mask = static_cast<uint16_t>((1 << value_bit_count) - 1)};
}

void HuffmanTable::build_lookup(const HuffmanSpec& spec, bool is_ac) {
  if (spec == spec_ && is_ac == is_ac_) return;
  spec_ = spec;
  is_ac_ = is_ac;
  const int lookup_bits = is_ac ? ac_lookup_bits : dc_lookup_bits;
  HuffmanEntry* next_entry = lookup_.data();
  code_ = CanonicalCode::from_spec(spec);
  for (int length = 1, index = 0; length <= lookup_bits; ++length) {
    for (int i = 0; i < spec.counts[length - 1]; ++i)
      next_entry = std::fill_n(next_entry, 1 << (lookup_bits - length),
                               make_single_entry(spec.symbols[index++], length));
  }
  std::fill(next_entry, lookup_.data() + (1 << lookup_bits), HuffmanEntry{});
  if (is_ac) add_pair_entries();
}

void HuffmanTable::add_pair_entries() {
  // The shortest coefficient has two bits, so the table of second codes is two bits narrower.
  constexpr int narrow_bits = ac_lookup_bits - 2;
  std::array<HuffmanEntry, 1 << narrow_bits> second_entries;
  for (size_t i = 0; i < second_entries.size(); ++i) second_entries[i] = lookup_[i << 2];

  for (int lookup_index = 0; lookup_index < std::ssize(lookup_) && lookup_[lookup_index].bit_count != 0;) {
    const HuffmanEntry first = lookup_[lookup_index];
    const int remaining_bits = ac_lookup_bits - first.bit_count;
    if (first.value_mask == 0 || remaining_bits < 1) {
      lookup_index += 1 << (ac_lookup_bits - get_code_length(first));
      continue;
    }
    const auto value = static_cast<int16_t>(
        extend_sign((lookup_index >> remaining_bits) & first.value_mask, first.value_mask));
    // Codes are sorted by length, so those that fit come first.
    for (int suffix = 0;
         suffix < static_cast<int>(code_.code_limits[remaining_bits] >> (16 - remaining_bits)); ++suffix) {
      const HuffmanEntry second = second_entries[suffix << (narrow_bits - remaining_bits)];
      lookup_[lookup_index + suffix] = {static_cast<uint8_t>(first.bit_count + second.bit_count),
                                        static_cast<uint8_t>(first.index_step + second.index_step),
                                        first.bit_count,
                                        first.index_step,
                                        value,
                                        second.value_mask};
    }
    lookup_index += 1 << remaining_bits;
  }
}

HuffmanEntry HuffmanTable::decode_long_code(unsigned next_bits) const {
  const CanonicalCode::Match match =
      code_.find_code(next_bits, (is_ac_ ? ac_lookup_bits : dc_lookup_bits) + 1);
  return match.length == 0 ? HuffmanEntry{} : make_single_entry(match.symbol, match.length);
}

}  // namespace headrace::jpeg
