#pragma once

#include <string>
#include <string_view>
#include <unordered_set>

// Converts lines of a right-to-left dataset between logical order, in which Unicode stores text, and visual
// order, in which an image shows it from left to right.

namespace headrace {

/// Returns whether `character` is a letter of a right-to-left script, such as Hebrew or Arabic.
bool is_right_to_left_letter(char32_t character);

/// Reorders single lines by the Unicode Bidirectional Algorithm. Combining marks follow their base character
/// in both orders, and Arabic letters are not shaped. It is thread-safe.
///
/// A line is a right-to-left paragraph, unless its first letter, its last letter and most of its letters are
/// left-to-right. Both orders of a line give the same answer, which the first letter alone would not.
class BidiConverter {
 public:
  /// A character such as '(' is mirrored only if `alphabet` contains both it and its mirror image.
  explicit BidiConverter(std::u32string_view alphabet) : alphabet_(alphabet.begin(), alphabet.end()) {}

  std::u32string convert_to_visual(std::u32string_view logical_text) const;
  /// Inverts `convert_to_visual`. A number next to a left-to-right word looks the same before and after it;
  /// the result then has the two in their visual order, as in "Windows 10".
  std::u32string convert_to_logical(std::u32string_view visual_text) const;

 private:
  std::unordered_set<char32_t> alphabet_;
};

}  // namespace headrace
