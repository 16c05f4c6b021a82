#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace headrace::jpeg {

/// A Huffman table as a JPEG file specifies it.
struct HuffmanSpec {
  std::array<uint8_t, 16> counts{};  ///< The number of codes of each length from 1 to 16.
  std::array<uint8_t, 256> symbols{};

  bool operator==(const HuffmanSpec&) const = default;
};

/// A prefix code in a form that needs no lookup table. Its constexpr functions also run in CUDA kernels.
struct CanonicalCode {
  struct Match {
    int length = 0;  ///< 0 if the bits are not a code.
    uint8_t symbol = 0;
  };

  /// Builds the code from `spec`, which must describe a prefix code.
  static CanonicalCode from_spec(const HuffmanSpec& spec);

  /// Returns the code at the start of the 16 bits in `next_bits`, given that it has at least `min_length`
  /// bits.
  constexpr Match find_code(unsigned next_bits, int min_length) const {
    int length = min_length;
    for (int candidate_length = min_length; candidate_length <= 16; ++candidate_length)
      length += next_bits >= code_limits[candidate_length] ? 1 : 0;
    return length > 16 ? Match{} : Match{length, symbols[(next_bits >> (16 - length)) + offsets[length]]};
  }
  bool operator==(const CanonicalCode&) const = default;

  /// For each length, the lowest 16-bit value that does not start with a code of that length or less.
  std::array<unsigned, 17> code_limits{};
  std::array<int, 17> offsets{};  ///< For each length, a symbol's index minus its code.
  std::array<uint8_t, 256> symbols{};
};

/// Returns the natural index of each zigzag position. Positions from 64 up map to 0.
template <size_t Size>
constexpr std::array<uint8_t, Size> make_natural_order() {
  std::array<uint8_t, Size> order{};
  int zigzag_index = 0;
  for (int diagonal = 0; diagonal < 15; ++diagonal) {
    for (int i = 0; i <= diagonal; ++i) {
      const int row = diagonal % 2 != 0 ? i : diagonal - i;
      if (row < 8 && diagonal - row < 8)
        order[zigzag_index++] = static_cast<uint8_t>(row * 8 + diagonal - row);
    }
  }
  return order;
}

/// A lookup table entry. It decodes one coefficient, or two if the first coefficient and the second one's
/// code fit in the lookup width. The last coefficient's value is in the last bits that the entry consumes.
struct HuffmanEntry {
  uint8_t bit_count = 0;  ///< The total bits consumed, or 0 if the code exceeds the lookup width.
  /// The zigzag distance from the previous coefficient to the last one. 64 or more ends the block.
  uint8_t index_step = 0;
  uint8_t first_bit_count = 0;
  /// In an entry with one coefficient, this and `first_value` write a zero, which has no effect.
  uint8_t first_index_step = 1;
  int16_t first_value = 0;
  uint16_t value_mask = 0;  ///< Selects the value bits of the last coefficient.
};

/// Returns the signed coefficient that `value_bits` encodes (the JPEG standard's EXTEND procedure).
constexpr int extend_sign(unsigned value_bits, unsigned value_mask) {
  return static_cast<int>(value_bits > value_mask / 2 ? value_bits : value_bits - value_mask);
}

class HuffmanTable {
 public:
  static constexpr int ac_lookup_bits = 11;
  static constexpr int dc_lookup_bits = 8;

  /// Builds the lookup table from `spec`, which must describe a prefix code. Does nothing if `spec` is
  /// unchanged, which is common.
  void build_lookup(const HuffmanSpec& spec, bool is_ac);
  /// Returns the table, which is indexed by the next `ac_lookup_bits` or `dc_lookup_bits` bits.
  const HuffmanEntry* get_lookup() const { return lookup_.data(); }
  /// Decodes a code that exceeds the lookup width from the next 16 bits. The result's `bit_count` is 0 if
  /// they are not a valid code.
  HuffmanEntry decode_long_code(unsigned next_bits) const;

 private:
  HuffmanEntry make_single_entry(uint8_t symbol, int length) const;
  void add_pair_entries();

  std::array<HuffmanEntry, 1 << ac_lookup_bits> lookup_;
  HuffmanSpec spec_;
  bool is_ac_ = false;
  CanonicalCode code_;
};

}  // namespace headrace::jpeg
