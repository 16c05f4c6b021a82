#include "data/sources/tables/json_lines.hpp"

#include <nlohmann/json.hpp>
#include <unordered_map>

#include "core/text/table_reader.hpp"

namespace headrace::tables {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t max_key_count = 256;
constexpr int max_nesting_depth = 64;

// Returns a discarded value for invalid JSON. Copying a value is recursive, so deeper levels are dropped.
Json parse_json(std::string_view text) {
  const auto is_kept = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    return depth < max_nesting_depth;
  };
  const bool may_be_deep = std::ranges::count(text, '[') + std::ranges::count(text, '{') >= max_nesting_depth;
  return Json::parse(text, may_be_deep ? Json::parser_callback_t(is_kept) : nullptr,
                     /*allow_exceptions=*/false);
}

bool is_nested(const Json& value) {
  return value.is_object() || (value.is_array() && std::ranges::any_of(value, [](const Json& element) {
                                 return element.is_structured();
                               }));
}

std::string format_cell(const Json& value) {
  if (value.is_null()) return "";
  return value.is_string() ? std::string(trim_text(value.get_ref<const std::string&>(), " \t\r\n"))
                           : value.dump();
}

}  // namespace

Table read_json_lines(const std::filesystem::path& path, int64_t max_row_count) {
  Table table(path);
  LineReader lines(path);
  std::unordered_map<std::string, size_t> column_by_key;
  std::vector<std::string> cells;
  std::vector<std::string_view> cell_views;
  while (table.get_row_count() < max_row_count) {
    const std::string_view line = lines.read_line();
    if (line.empty()) break;
    const Json object = parse_json(line);
    if (!object.is_object()) {
      table.errors.add(lines.get_location() +
                       ": this line is not a valid JSON object; write one object on each line");
      continue;
    }
    cells.clear();
    for (const auto& [key, value] : object.items()) {
      const auto [entry, is_new] = column_by_key.try_emplace(key, table.column_names.size());
      if (is_new) table.column_names.push_back(key);
      if (table.column_names.size() > max_key_count)
        fail_input("{}: the number of distinct keys is over the limit of {}", lines.get_location(),
                   max_key_count);
      const size_t column = entry->second;
      cells.resize(std::max(cells.size(), column + 1));
      if (is_nested(value)) {
        table.nested_columns.insert(column);
      } else {
        cells[column] = format_cell(value);
      }
    }
    cell_views.assign(cells.begin(), cells.end());
    table.add_row(cell_views, lines.line_number());
  }
  // A table without column names would be read as a list without a header.
  if (table.column_names.empty()) table.column_names.emplace_back();
  return table;
}

std::optional<std::vector<std::string>> parse_list_cell(std::string_view cell) {
  if (!cell.starts_with('[') || !cell.ends_with(']')) return {};
  std::vector<std::string> elements;
  if (const Json list = parse_json(cell); list.is_array() && !is_nested(list)) {
    for (const Json& element : list) elements.push_back(format_cell(element));
    return elements;
  }
  // NumPy separates the elements with spaces.
  const std::string_view content = cell.substr(1, cell.size() - 2);
  const bool is_quoted = content.starts_with('\'');
  const std::string_view separator = content.find(',') != std::string_view::npos ? ","
                                     : is_quoted                                 ? "' '"
                                                                                 : " ";
  for (const std::string_view element : split_text(content, separator)) {
    if (!is_quoted && !parse_number(element)) return {};
    elements.emplace_back(trim_text(element, "'\""));
  }
  return elements;
}

}  // namespace headrace::tables
