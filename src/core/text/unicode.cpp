#include "core/text/unicode.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

#include "core/error.hpp"
#include "core/file_io.hpp"

namespace headrace {

std::string to_nfc(std::string_view text) {
  const ByteSpan bytes = as_bytes(text);
  if (std::ranges::all_of(bytes, [](uint8_t byte) { return byte < 0x80; })) return std::string(text);
  uint8_t* composed_text = nullptr;
  const auto composed_bytes =
      utf8proc_map(bytes.data(), std::ssize(bytes), &composed_text,
                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<uint8_t, decltype(&std::free)> owner(composed_text, std::free);
  if (composed_bytes < 0) fail_input("the text is not UTF-8; save it as UTF-8");
  return std::string(as_text(ByteSpan(composed_text, composed_bytes)));
}

std::u32string decode_utf8(std::string_view text) {
  std::u32string characters;
  characters.reserve(text.size());
  for (ByteSpan remaining_bytes = as_bytes(text); !remaining_bytes.empty();) {
    utf8proc_int32_t character = 0;
    const auto sequence_bytes =
        utf8proc_iterate(remaining_bytes.data(), std::ssize(remaining_bytes), &character);
    if (sequence_bytes < 0) fail_input("the text is not UTF-8; save it as UTF-8");
    characters += static_cast<char32_t>(character);
    remaining_bytes = remaining_bytes.subspan(sequence_bytes);
  }
  return characters;
}

std::string to_utf8(std::u32string_view characters) {
  std::string text;
  for (const char32_t character : characters) {
    std::array<uint8_t, 4> bytes{};
    const auto sequence_bytes = utf8proc_encode_char(static_cast<utf8proc_int32_t>(character), bytes.data());
    text += as_text(ByteSpan(bytes.data(), sequence_bytes));
  }
  return text;
}

std::string describe_character(char32_t character) {
  const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(character));
  const std::string code_point_label = fmt::format("U+{:04X}", static_cast<uint32_t>(character));
  // Printing a control or format character would affect the terminal.
  const bool is_control = category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF;
  return is_control ? code_point_label : fmt::format("'{}' ({})", to_utf8({&character, 1}), code_point_label);
}

}  // namespace headrace
