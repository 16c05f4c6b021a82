#pragma once

#include <string>
#include <string_view>

namespace headrace {

/// Returns whether `text` equals `lowercase_text`, ignoring the case of the ASCII letters in `text`.
bool equals_ignoring_case(std::string_view text, std::string_view lowercase_text);
/// Returns `text` with its ASCII letters in lowercase, independent of the locale.
std::string to_lower_ascii(std::string_view text);
/// Returns whether `name` ends with a dot and `extension`, ignoring case. `extension` must be lowercase.
bool has_extension(std::string_view name, std::string_view extension);
/// Returns `path` without the last extension of its file name.
std::string_view strip_extension(std::string_view path);

}  // namespace headrace
