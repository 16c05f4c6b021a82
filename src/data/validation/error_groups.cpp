#include "data/validation/error_groups.hpp"

#include <algorithm>
#include <unordered_map>

namespace headrace {
namespace {

// Returns the end of the path that continues at `offset`. A file name may contain spaces, so the path ends
// with the word that has the extension, if one follows within the same clause.
size_t find_path_end(std::string_view message, size_t offset) {
  const size_t extension_offset = message.find_first_of(".:;", offset);
  const bool has_extension = extension_offset != std::string_view::npos && message[extension_offset] == '.';
  return message.find(' ', has_extension ? extension_offset : offset);
}

std::string extract_cause(std::string_view message) {
  std::string cause;
  for (size_t start = 0; start < message.size();) {
    size_t end = message.find(' ', start);
    const std::string_view word = message.substr(start, end - start);
    if (word.starts_with('"')) {
      end = message.find('"', start + 1);
    } else if (const size_t slash_offset = word.rfind('/'); slash_offset != std::string_view::npos) {
      end = find_path_end(message, start + slash_offset);
    } else if (word.find_first_of("0123456789.") == std::string_view::npos) {
      cause.append(word).push_back(' ');
    }
    start = std::min(end, message.size()) + 1;
  }
  return cause;
}

}  // namespace

std::vector<std::vector<std::string_view>> group_errors_by_cause(std::span<const std::string> messages) {
  std::vector<std::vector<std::string_view>> groups;
  std::unordered_map<std::string, size_t> group_index_by_cause;
  for (const std::string& message : messages) {
    const auto [entry, is_new] = group_index_by_cause.emplace(extract_cause(message), groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].emplace_back(message);
  }
  return groups;
}

}  // namespace headrace
