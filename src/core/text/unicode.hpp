#pragma once

#include <string>
#include <string_view>

// Text is UTF-8, and a character is one code point. Invalid UTF-8 throws InputError.

namespace headrace {

/// Returns `text` in Unicode Normalization Form C (NFC), which composes base characters with their combining
/// marks.
std::string to_nfc(std::string_view text);

std::u32string decode_utf8(std::string_view text);
std::string to_utf8(std::u32string_view characters);

/// Formats a character for error messages, as in "'é' (U+00E9)".
std::string describe_character(char32_t character);

}  // namespace headrace
