#include "data/sources/records/label_map.hpp"

#include <utility>
#include <vector>

#include "core/error.hpp"
#include "core/text/line_reader.hpp"
#include "core/text/strings.hpp"
#include "data/sources/common/directory_scan.hpp"

namespace headrace::records {
namespace {

namespace fs = std::filesystem;

// Consumes the next word, brace or quoted string of `line`. Returns an empty token at the end of the line or
// at a comment.
std::string_view read_token(std::string_view& line) {
  line = trim_text(line, " \t,;:");
  if (line.empty() || line.front() == '#') return {};
  size_t length = std::max<size_t>(line.find_first_of(" \t,;:{}#"), 1);
  if (line.front() == '"' || line.front() == '\'') {
    for (length = 1; length < line.size() && line[length] != line.front();)
      length += line[length] == '\\' ? 2 : 1;
    ++length;
  }
  const std::string_view token = line.substr(0, length);
  line.remove_prefix(token.size());
  return token;
}

std::string unquote_token(std::string_view token) {
  std::string text;
  for (size_t i = 1; i + 1 < token.size(); ++i) text += token[token[i] == '\\' ? ++i : i];
  return text;
}

// Parses entries such as "item { id: 1 name: '/m/01g317' display_name: 'person' }".
std::map<int64_t, std::string> read_label_map(const fs::path& path) {
  std::map<int64_t, std::string> names;
  std::map<std::string_view, std::string_view> item;
  std::string_view key;
  int depth = 0;
  LineReader lines(path);
  for (auto line = lines.read_line(); !line.empty(); line = lines.read_line()) {
    for (auto token = read_token(line); !token.empty(); token = read_token(line)) {
      if (token == "{" || token == "}") {
        depth += token == "{" ? 1 : -1;
        key = {};
      } else if (key.empty()) {
        key = token;
      } else if (const std::string_view field = std::exchange(key, {}); depth == 1) {
        item[field] = token;
      }
      if (token != "}" || depth != 0) continue;
      const auto id = parse_integer(item["id"]);
      const std::string name = unquote_token(item[item.contains("display_name") ? "display_name" : "name"]);
      if (!id || name.empty() || !names.emplace(*id, name).second)
        fail_input("{}: this item lacks a name or a unique id; write item {{ id: 1 name: 'cat' }}",
                   lines.get_location());
      item.clear();
    }
  }
  if (depth != 0) fail_input("{} has an unmatched brace; repair the file", path.string());
  return names;
}

}  // namespace

std::map<int64_t, std::string> find_label_map(const fs::path& directory) {
  for (const fs::path& search_directory : {directory, directory.parent_path()}) {
    std::vector<fs::path> candidates;
    std::error_code error;
    for (const fs::path& file : fs::directory_iterator(search_directory, error)) {
      const std::string name = file.filename().string();
      if (has_extension(name, "pbtxt") && name.find("label") != std::string::npos &&
          !is_hidden_or_system_path(name))
        candidates.push_back(file);
    }
    if (candidates.size() == 1) return read_label_map(candidates.front());
  }
  return {};
}

}  // namespace headrace::records
