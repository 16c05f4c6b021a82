#include "data/sources/records/glob_patterns.hpp"

#include <glob.h>

#include <algorithm>
#include <memory>

#include "core/error.hpp"
#include "core/text/line_reader.hpp"

namespace headrace::records {
namespace {

namespace fs = std::filesystem;
using StringList = std::vector<std::string>;

void check_shard_count(double shard_count, std::string_view pattern) {
  if (shard_count > max_shard_count)
    fail_input("{} expands to more shards than the limit of {}; check its ranges", pattern, max_shard_count);
}

// Returns the alternatives of `group`, the text between two braces.
StringList expand_brace_group(std::string_view group, std::string_view pattern) {
  StringList alternatives;
  if (const size_t dots_index = group.find(".."); dots_index != std::string_view::npos) {
    const auto first = parse_integer(group.substr(0, dots_index));
    const auto last = parse_integer(group.substr(dots_index + 2));
    if (!first || !last || *first < 0 || *first > *last)
      fail_input("{} has the range {{{}}}; write it as {{000..127}}", pattern, group);
    check_shard_count(static_cast<double>(*last - *first) + 1, pattern);
    for (int64_t number = *first; number <= *last; ++number)
      alternatives.push_back(fmt::format("{:0{}}", number, group.starts_with('0') ? dots_index : 1));
    return alternatives;
  }
  for (size_t start = 0; start <= group.size(); start += alternatives.back().size() + 1)
    alternatives.emplace_back(group.substr(start, group.find(',', start) - start));
  return alternatives;
}

StringList find_glob_matches(const fs::path& directory, const std::string& name) {
  if (fs::exists(directory / name)) return {directory / name};
  std::string pattern;
  for (const char character : (directory / "").string())
    pattern.append(std::string_view("*?[\\").find(character) != std::string_view::npos ? "\\" : "")
        .push_back(character);
  glob_t glob_result{};
  const std::unique_ptr<glob_t, decltype(&globfree)> glob_guard(&glob_result, globfree);
  if (glob((pattern + name).c_str(), GLOB_NOSORT, nullptr, &glob_result) != 0) {
    fail_input("{} {}; check the path", (directory / name).string(),
               name.find_first_of("*?[") == std::string::npos ? "does not exist" : "matches no file");
  }
  StringList matches(glob_result.gl_pathv, glob_result.gl_pathv + glob_result.gl_pathc);
  std::ranges::sort(matches);
  return matches;
}

}  // namespace

StringList expand_braces(const std::string& pattern) {
  StringList names{""};
  for (std::string_view remaining_text = pattern; !remaining_text.empty();) {
    const size_t open_index = remaining_text.find('{');
    const size_t close_index = remaining_text.find('}', open_index);
    const bool has_braces = close_index != std::string_view::npos;
    const StringList alternatives =
        has_braces
            ? expand_brace_group(remaining_text.substr(open_index + 1, close_index - open_index - 1), pattern)
            : StringList{""};
    check_shard_count(static_cast<double>(names.size()) * static_cast<double>(alternatives.size()), pattern);
    StringList expanded_names;
    for (const std::string& name : names) {
      for (const std::string& alternative : alternatives)
        expanded_names.push_back(fmt::format(
            "{}{}{}", name, has_braces ? remaining_text.substr(0, open_index) : remaining_text, alternative));
    }
    names = std::move(expanded_names);
    remaining_text = has_braces ? remaining_text.substr(close_index + 1) : "";
  }
  return names;
}

std::vector<fs::path> expand_pattern(const fs::path& pattern) {
  // Existing directories are matched literally, even if their names contain wildcard characters.
  const std::string absolute_pattern = fs::absolute(pattern).string();
  fs::path directory = fs::path(absolute_pattern).parent_path();
  for (std::error_code error; !fs::is_directory(directory, error);) directory = directory.parent_path();
  std::vector<fs::path> paths;
  for (const std::string& name : expand_braces(
           absolute_pattern.substr(std::min(absolute_pattern.size(), (directory / "").string().size()))))
    std::ranges::copy(find_glob_matches(directory, name), std::back_inserter(paths));
  return paths;
}

}  // namespace headrace::records
