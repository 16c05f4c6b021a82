#include "core/text/bidi.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

#include "core/text/unicode.hpp"

namespace headrace {
namespace {

// The tests write Hebrew letters as A to Z and Arabic ones as a to f, so that editors do not reorder them.
// '^' is a Hebrew point, '~' an Arabic vowel mark, and '{' an Arabic-Indic digit.
std::u32string transliterate(std::string_view text) {
  std::u32string characters = decode_utf8(text);
  for (char32_t& character : characters) {
    if (character >= 'A' && character <= 'Z') character += 0x5D0 - 'A';
    if (character >= 'a' && character <= 'f') character += 0x628 - 'a';
    if (character == '^') character = 0x5B8;
    if (character == '~') character = 0x64E;
    if (character == '{') character = 0x661;
  }
  return characters;
}

TEST(BidiConverter, ConvertsBetweenLogicalAndVisualOrder) {
  const BidiConverter converter(U"()[");
  for (const auto& [logical_text, visual_text] : std::initializer_list<std::pair<const char*, const char*>>{
           {"", ""},
           {"ABC DE.", ".ED CBA"},
           {"AB 12.5% CD", "DC 12.5% BA"},
           {"ab 50% cd", "dc %50 ba"},
           {"ab 12-34 cd win 10", "win 10 dc 34-12 ba"},
           {"AB (xyz) CD", "DC (xyz) BA"},
           {"AB [CD", "DC[ BA"},
           {"xyz ABCD", "DCBA xyz"},
           {"A^BC^ a~b", "ba~ C^BA^"},
           {"only (this).", "only (this)."},
           {"think AB CD throughout!", "think DC BA throughout!"}}) {
    EXPECT_EQ(converter.convert_to_visual(transliterate(logical_text)), transliterate(visual_text))
        << logical_text;
    EXPECT_EQ(converter.convert_to_logical(transliterate(visual_text)), transliterate(logical_text))
        << logical_text;
  }
}

TEST(BidiConverter, RoundTripsRealisticLines) {
  const BidiConverter converter(U"()[]");
  constexpr auto insertions =
      std::to_array<const char*>({"2024",   "3.14",     "50%",  "$20",    "12:30",    "1/2/2020", "1990-1995",
                                  "-5",     "(7)",      "{{",   "python", "linux 10", "(http)",   "www.x.org",
                                  "(x, y)", "rust zig", "[12]", "mp3,",   "\"sql\"",  "-"});
  std::mt19937 generator(0);  // NOLINT(bugprone-random-generator-seed)
  for (int trial = 0; trial < 2000; ++trial) {
    const auto words = trial % 2 == 0 ? std::array{"ABC", "D^EF^G", "HI,", "(JK)", "LMN.", "O\"P"}
                                      : std::array{"abc", "d~ef~", "ba,", "(cd)", "fed.", "ace:"};
    std::string text = words[generator() % words.size()];
    for (auto count = generator() % 6; count > 0; --count) {
      if (generator() % 2 == 0) text += std::string(" ") + insertions[generator() % insertions.size()];
      if (count > 1 || generator() % 2 == 0) text += std::string(" ") + words[generator() % words.size()];
    }
    const std::u32string logical_text = transliterate(text);
    ASSERT_EQ(converter.convert_to_logical(converter.convert_to_visual(logical_text)), logical_text) << text;
  }
}

TEST(BidiConverter, OnlyPermutesArbitraryText) {
  const BidiConverter converter(U"");
  const std::u32string characters = transliterate("Aax1{ ()-^\t\n") + U"\u200C\u200F\u202B\u202C\u2066\u2069";
  std::mt19937 generator(0);  // NOLINT(bugprone-random-generator-seed)
  for (int trial = 0; trial < 2000; ++trial) {
    std::u32string text(generator() % 12, 0);
    for (char32_t& character : text) character = characters[generator() % characters.size()];
    ASSERT_TRUE(std::ranges::is_permutation(converter.convert_to_visual(text), text));
    ASSERT_TRUE(std::ranges::is_permutation(converter.convert_to_logical(text), text));
  }
}

}  // namespace
}  // namespace headrace
