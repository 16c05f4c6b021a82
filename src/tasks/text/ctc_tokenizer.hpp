#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/text/bidi.hpp"

namespace headrace {

/// Maps characters to CTC labels. Label 0 is the blank, and the alphabet's characters follow in order. Text
/// is in logical order, and labels are in the order in which the image shows them, from left to right.
class CtcTokenizer {
 public:
  /// Each entry of `characters` is one UTF-8 character.
  explicit CtcTokenizer(const std::vector<std::string>& characters, bool is_right_to_left = false);

  int64_t get_class_count() const { return std::ssize(characters_) + 1; }
  /// Returns the labels of `text`, skipping characters that are not in the alphabet.
  std::vector<int64_t> encode(std::u32string_view text) const;
  /// Returns the text as UTF-8 in NFC, the normalization form of the transcriptions.
  std::string decode(std::span<const int64_t> labels) const;

 private:
  std::u32string characters_;
  std::unordered_map<char32_t, int64_t> label_by_character_;
  std::optional<BidiConverter> bidi_converter_;  ///< Set for right-to-left text.
};

/// Returns the labels of a CTC path, which has one class per time step: it merges repeats, then removes
/// blanks.
std::vector<int64_t> collapse_ctc_path(std::span<const int64_t> path);

}  // namespace headrace
