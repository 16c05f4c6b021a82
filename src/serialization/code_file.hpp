#pragma once

#include <optional>
#include <string_view>

namespace headrace {

/// Returns the hash of the code and the tensor shapes that a file from python/headrace/_code_file.py records
/// in its first line, or nullopt for any other `contents`.
inline std::optional<std::string_view> find_pickle_fingerprint(std::string_view contents) {
  constexpr std::string_view magic = "headrace-pickle 1 ";
  if (!contents.starts_with(magic)) return {};
  return contents.substr(0, contents.find('\n')).substr(magic.size());
}

}  // namespace headrace
