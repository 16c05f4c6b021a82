// Reads a text file with one image per line: its path, then its label if the dataset is labeled. Unlike in a
// CSV file, both may contain the separator without quotes.

#include "data/sources/classification/file_list.hpp"

#include <array>

#include "core/text/table_reader.hpp"
#include "data/sources/tables/columns.hpp"
#include "data/sources/tables/csv_table.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view separators = " \t,;";
constexpr size_t npos = std::string_view::npos;

bool is_separator(char character) {
  return character == ' ' || character == '\t' || character == ',' || character == ';';
}

struct Row {
  std::string_view path;
  std::string_view remainder;  // The text after the path, starting with its separator.
  bool has_image_path = true;

  std::string_view get_label() const { return trim_text(remainder, separators); }
};

// Paths and class names may both contain spaces, so the path ends at the last image extension.
Row parse_row(std::string_view line) {
  for (size_t dot_index = line.rfind('.'); dot_index != npos && dot_index > 0;
       dot_index = line.rfind('.', dot_index - 1)) {
    const size_t end = std::find_if(line.begin() + dot_index, line.end(), is_separator) - line.begin();
    const std::string_view path = line.substr(0, end);
    if (has_image_extension(path.substr(0, end - (path.ends_with('"') ? 1 : 0))))
      return {path, line.substr(end)};
  }
  const size_t delimiter_index = line.find_first_of("\t,;");
  const size_t end = std::min(delimiter_index != npos ? delimiter_index : line.rfind(' '), line.size());
  return {trim_text(line.substr(0, end)), line.substr(end), false};
}

// Returns `cell` without its CSV quotes. The result may point into `storage`.
std::string_view unquote_cell(std::string_view cell, std::string& storage) {
  std::optional<std::string> text = parse_quoted_field(cell);
  return text ? trim_text(storage = *std::move(text)) : cell;
}

bool has_extra_columns(const Row& row) {
  const std::string_view label = row.get_label();
  if (label.empty() || parse_quoted_field(label)) return false;
  const size_t separator_index = label.find(row.remainder.front());
  // A class name may contain spaces, but not after a number.
  return separator_index != npos &&
         (row.remainder.front() != ' ' || parse_number(label.substr(0, separator_index)));
}

// Returns whether a nonexistent `path` is probably another column followed by the actual path.
bool has_leading_column(std::string_view path) {
  return path.find_first_of("\t,;") != npos ||
         (path.find(' ') != npos && parse_integer(path.substr(0, path.find(' '))));
}

// Returns the number of leading lines that are a title or a header. Other invalid lines must be reported.
int count_header_lines(const fs::path& path, const TableOptions& options) {
  LineReader lines(path, separators);
  std::vector<Row> rows;
  for (std::string_view line = lines.read_line(); !line.empty(); line = lines.read_line()) {
    if (!line.starts_with('#')) rows.push_back(parse_row(line));
    if (rows.size() == 1000) break;
  }
  const auto is_header = [&](const Row& row) {
    std::error_code error;
    if (row.has_image_path || fs::is_regular_file(path.parent_path() / row.path, error)) return false;
    const std::array cells{std::string(trim_text(row.path, "\"")),
                           std::string(trim_text(row.get_label(), "\""))};
    if (tables::is_path_like(cells[0]) || parse_integer(cells[1])) return false;
    const bool is_label_reused =
        !cells[1].empty() && std::ranges::count(rows, row.get_label(), &Row::get_label) > 1;
    return !is_label_reused || tables::has_known_column_name(cells, options);
  };
  int line_count = 0;
  while (line_count < std::min<int64_t>(std::ssize(rows), tables::max_header_row_count) &&
         is_header(rows[line_count])) {
    const std::string first_cell(trim_text(rows[line_count++].path, "\""));
    if (tables::has_known_column_name({&first_cell, 1}, options) && !rows[line_count - 1].remainder.empty())
      return line_count;
  }
  // The rows of a list of ids look like titles.
  if (std::ranges::any_of(rows, &Row::has_image_path)) return line_count;
  if (line_count == 0) return 0;
  const std::string first_cell(rows.front().path);
  return tables::has_known_column_name({&first_cell, 1}, options) ? 1 : 0;
}

}  // namespace

tables::Table read_label_list(const fs::path& path, const TableOptions& options, int64_t max_row_count) {
  tables::Table table(path);
  table.delimiter = ',';
  int header_line_count = count_header_lines(path, options);
  LineReader lines(path, separators);
  std::string path_storage;
  std::string label_storage;
  std::error_code error;
  for (std::string_view line = lines.read_line(); !line.empty() && table.get_row_count() < max_row_count;
       line = lines.read_line()) {
    const bool may_be_comment = line.starts_with('#');
    if (!may_be_comment && header_line_count > 0) {
      --header_line_count;
      continue;
    }
    const Row row = parse_row(line);
    const std::array cells{unquote_cell(row.path, path_storage),
                           unquote_cell(row.get_label(), label_storage)};
    const bool is_invalid =
        (options.label_type != "multi_label" && options.label_type != "none" && has_extra_columns(row)) ||
        (table.get_row_count() == 0 && has_leading_column(cells[0]) &&
         !fs::exists(path.parent_path() / cells[0], error));
    if (!is_invalid) {
      if (!row.remainder.empty() && !may_be_comment) table.delimiter = row.remainder.front();
      table.add_row(cells, lines.line_number());
    } else if (!may_be_comment) {
      table.errors.add(
          fmt::format("{}: '{}' is not a path and then a label; keep those two columns, in that order, or "
                      "add a header row",
                      lines.get_location(), line));
    }
  }
  return table;
}

}  // namespace headrace
