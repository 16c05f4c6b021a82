#include "data/sources/tables/csv_table.hpp"

#include <utility>

#include "core/text/table_reader.hpp"
#include "data/sources/tables/columns.hpp"

namespace headrace::tables {
namespace {

namespace fs = std::filesystem;
using FieldSpan = std::span<const std::string_view>;

constexpr size_t max_column_count = 10'000;

FieldSpan drop_trailing_empty_fields(FieldSpan fields) {
  while (!fields.empty() && fields.back().empty()) fields = fields.first(fields.size() - 1);
  return fields;
}

bool has_number(const std::vector<std::string>& cells) {
  return std::ranges::any_of(cells, [](const std::string& cell) { return parse_number(cell).has_value(); });
}

// In a list, a space follows the path, and a delimiter may be part of the path or of the text.
bool contains_image_name(const std::string& cell) {
  return std::ranges::any_of(split_text(cell, " "), [](std::string_view word) {
    return has_image_extension(trim_text(word, "\""));
  });
}

// A two-column list may align its labels with several delimiters, and have unquoted delimiters in its paths.
FieldSpan merge_into_two_fields(const TableReader& reader, std::vector<std::string_view>& fields) {
  fields.assign(reader.get_fields().begin(), reader.get_fields().end());
  std::erase(fields, "");
  const std::string_view line = reader.get_first_line();
  if (fields.size() > 2 && !has_image_extension(fields.front()) &&
      has_image_extension(fields[fields.size() - 2]) && line.find('"') == std::string_view::npos) {
    const std::string_view file_name = fields[fields.size() - 2];
    fields = {trim_text(line.substr(0, line.rfind(file_name) + file_name.size())), fields.back()};
  }
  return fields;
}

}  // namespace

bool is_path_like(std::string_view cell) {
  const std::string_view last_word = cell.substr(cell.rfind(' ') + 1);
  const size_t separator_index = last_word.find_first_of("./\\");
  // A title may end with a date or a period.
  return separator_index != std::string_view::npos && separator_index + 1 < last_word.size() &&
         last_word.find_first_not_of("0123456789./:-") != std::string_view::npos;
}

std::optional<CsvHeader> find_csv_header(const fs::path& path, const TableOptions& options) {
  const std::optional<char> delimiter = detect_delimiter(path);
  if (!delimiter) return {};
  TableReader reader(path, *delimiter);
  std::optional<CsvHeader> header;
  bool has_seen_columns = false;
  bool is_after_header = false;
  for (int row_count = 0; row_count < max_header_row_count; ++row_count) {
    // Malformed quotes are reported when the rows are read. In a list, they may be part of a text.
    const bool is_valid = ErrorCollector().try_call([&] { reader.read_row(); });
    const std::string_view line = reader.get_first_line();
    std::vector<std::string> cells;
    for (const std::string_view field : drop_trailing_empty_fields(reader.get_fields()))
      cells.emplace_back(trim_text(field));
    if (is_valid && cells.empty()) break;
    if (line.starts_with('#') && !has_known_column_name(cells, options)) continue;
    if (std::exchange(is_after_header, false)) {
      // The rows of a list may use another separator than its header.
      if (reader.get_fields().size() == 1 && header->column_names.size() == 2) return {};
      header->has_paths_in_first_column =
          has_image_extension(trim_text(line.substr(0, line.find(*delimiter)), " \""));
      if (has_known_column_name(header->column_names, options)) break;
    }
    if (!is_valid || std::ranges::any_of(cells, contains_image_name) || is_path_like(cells.front())) break;
    if (cells.size() == 1) continue;
    if (!cells.front().empty() && std::ranges::count(cells, "") + 2 == std::ssize(cells))
      std::erase(cells, "");
    if (cells.front().size() > 1 && cells.front().starts_with('#')) cells.front().erase(0, 1);
    // A title may contain the delimiter too. The header then starts with a known name.
    is_after_header = std::exchange(has_seen_columns, true)
                          ? has_known_column_name({cells.data(), 1}, options)
                          : has_known_column_name(cells, options) || !has_number(cells);
    if (is_after_header)
      header = {std::move(cells), *delimiter, reader.get_line_number(), line.ends_with(*delimiter)};
  }
  if (header && header->column_names.size() > max_column_count) {
    fail_input("{}:{}: there are {} columns, which is over the limit of {}", path.string(),
               header->line_number, header->column_names.size(), max_column_count);
  }
  return header;
}

Table read_csv_table(const fs::path& path, const CsvHeader& header, int64_t max_row_count) {
  Table table(path);
  table.column_names = header.column_names;
  table.delimiter = header.delimiter;
  const bool is_two_column_list = table.column_names.size() == 2 && !table.column_names.front().empty();

  TableReader reader(path, header.delimiter);
  std::vector<std::string_view> merged_fields;
  bool has_row = true;
  const auto read_row = [&] {
    has_row = reader.read_row();
    if (!has_row || reader.get_line_number() <= header.line_number) return;
    FieldSpan fields = drop_trailing_empty_fields(reader.get_fields());
    // Concatenated files repeat the header.
    if (std::ranges::equal(fields, table.column_names)) return;
    if (is_two_column_list && fields.size() > 2) fields = merge_into_two_fields(reader, merged_fields);
    if (fields.size() > table.column_names.size() && !fields.front().starts_with('#')) {
      fail_input(
          "{}: the row has {} fields, but the header has {}; put quotes around a field that contains the "
          "delimiter",
          reader.get_location(), fields.size(), table.column_names.size());
    }
    table.add_row(fields, reader.get_line_number());
  };
  while (has_row && table.get_row_count() < max_row_count) table.errors.try_call(read_row);
  return table;
}

}  // namespace headrace::tables
