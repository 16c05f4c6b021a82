#include "core/text/strings.hpp"
#include <algorithm>

namespace headrace {
namespace {

char to_lower_ascii_char(char character) {
  return character >= 'A' && character <= 'Z' ? character | 0x20 : character;
}

}  // namespace

bool equals_ignoring_case(std::string_view text, std::string_view lowercase_text) {
  return std::ranges::equal(text, lowercase_text, {}, to_lower_ascii_char);
}

std::string to_lower_ascii(std::string_view text) {
  std::string lowercase_text(text);
  std::ranges::transform(lowercase_text, lowercase_text.begin(), to_lower_ascii_char);
  return lowercase_text;
}

bool has_extension(std::string_view name, std::string_view extension) {
  if (name.size() <= extension.size()) return false;
  const size_t start = name.size() - extension.size();
  return name[start - 1] == '.' && equals_ignoring_case(name.substr(start), extension);
}

std::string_view strip_extension(std::string_view path) {
  const size_t separator_index = path.find_last_of("./");
  return separator_index != std::string_view::npos && path[separator_index] == '.'
             ? path.substr(0, separator_index)
             : path;
}

}  // namespace headrace
