#include "data/sources/tables/row_selection.hpp"

#include <unordered_map>

#include "data/sources/common/warning_counter.hpp"
#include "data/sources/tables/columns.hpp"

namespace headrace::tables {
namespace {

// Returns the length of the directory prefix that all paths in `column` share.
size_t find_common_directory_length(const Table& table, size_t column) {
  std::string_view prefix = table.get_row_count() > 0 ? table.get_cell(0, column) : "";
  for (int64_t row = 1; row < table.get_row_count() && !prefix.empty(); ++row)
    prefix = {prefix.begin(), std::ranges::mismatch(prefix, table.get_cell(row, column)).in1};
  return prefix.find_last_of("/\\") + 1;
}

}  // namespace

bool select_split_rows(Table& table, std::optional<size_t> path_column, const SourceOptions& options) {
  const std::string& split = options.split;
  const std::optional<size_t> split_column = table.split_column = find_split_column(table, options.tables);
  if (!split_column && !path_column) return false;
  const std::string column_name = split_column ? table.column_names[*split_column] : "";
  const size_t prefix_length = split_column ? 0 : find_common_directory_length(table, *path_column);
  const auto get_split_cell = [&](int64_t row) {
    if (split_column) return table.get_cell(row, *split_column);
    const std::string_view path = table.get_cell(row, *path_column).substr(prefix_length);
    return path.substr(0, path.find_first_of("/\\") + 1);
  };
  std::unordered_map<std::string_view, std::string_view> split_by_cell;
  std::set<std::string_view> splits;
  for (int64_t row = 0; row < table.get_row_count(); ++row) {
    const auto [entry, is_new] = split_by_cell.try_emplace(get_split_cell(row));
    if (is_new) splits.insert(entry->second = parse_split_cell(column_name, entry->first));
  }
  // Class directories may be named `train` or `test tube`.
  if ((splits.erase("") > 0 && !split_column) || splits.size() < 2) return false;
  if (!splits.contains(split))
    fail_input("{} has rows of several splits, but none of the {} split; select another split",
               table.path.string(), split);
  table.splits.clear();
  for (const char* name : {"val", "test"}) {
    if (splits.contains(name)) table.splits.emplace_back(name);
  }
  WarningCounter unassigned_rows;
  table.remove_rows([&](int64_t row) {
    const std::string_view row_split = split_by_cell[get_split_cell(row)];
    if (row_split.empty() && !table.get_cell(row, 0).starts_with('#'))
      unassigned_rows.add(table.get_location(row));
    return row_split != split;
  });
  unassigned_rows.append_warning(table.warnings, "row is in none of train, val and test, and is ignored",
                                 "rows are in none of train, val and test, and are ignored");
  return true;
}

void reject_one_row_per_label(const Table& table, size_t image_column, std::span<const int64_t> labels) {
  // A few conflicts are label noise.
  constexpr int64_t rows_per_conflict = 100;
  int64_t conflict_count = 0;
  for (int64_t row = 1; row < std::ssize(labels) && !table.column_names.empty(); ++row) {
    const std::string_view image = table.get_cell(row, image_column);
    if (labels[row] == labels[row - 1] || image != table.get_cell(row - 1, image_column)) continue;
    if (++conflict_count * rows_per_conflict <= std::ssize(labels)) continue;
    fail_input(
        "{}: '{}' has another label in the previous row; put the labels of an image in one cell, separated "
        "by '|', or set "
        "label_type to class to keep one sample for each row",
        table.get_location(row), image);
  }
}

}  // namespace headrace::tables
