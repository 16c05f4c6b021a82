#pragma once

#include <filesystem>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <span>

#include "data/sources/common/directory_scan.hpp"
#include "data/sources/common/error_collector.hpp"

namespace headrace::tables {

constexpr int64_t all_rows = std::numeric_limits<int64_t>::max();

/// The cells of a CSV, JSON Lines or list file as text, with one row for each sample.
class Table {
 public:
  explicit Table(const std::filesystem::path& file_path)
      : path(file_path), location_prefix(file_path.string() + ":") {}

  void add_row(std::span<const std::string_view> cells, int64_t line_number) {
    rows_.push_back({cells_.size(), std::ssize(cells), line_number});
    for (const std::string_view cell : cells) cells_.add(cell);
  }

  /// Removes each row for which `predicate(row_index)` is true. The predicate may read only that row.
  template <class Predicate>
  void remove_rows(Predicate predicate) {
    size_t kept_count = 0;
    for (int64_t row = 0; row < get_row_count(); ++row) {
      if (!predicate(row)) rows_[kept_count++] = rows_[row];
    }
    rows_.resize(kept_count);
  }

  int64_t get_row_count() const { return std::ssize(rows_); }
  /// Returns an empty string for a column past the end of the row.
  std::string_view get_cell(int64_t row, size_t column) const {
    const auto offset = static_cast<int64_t>(column);
    return offset < rows_[row].cell_count ? cells_[rows_[row].first_cell + offset] : std::string_view();
  }
  /// Returns the 1-based number of the row's line, which removing other rows does not change.
  int64_t get_line_number(int64_t row) const { return rows_[row].line_number; }
  std::string get_location(int64_t row) const {
    return location_prefix + std::to_string(get_line_number(row));
  }

  /// Returns the indices of up to 16 evenly spaced rows, starting with the first.
  std::vector<int64_t> get_sample_rows() const {
    const int64_t sample_count = std::min<int64_t>(get_row_count(), 16);
    std::vector<int64_t> sample_rows(sample_count);
    for (int64_t i = 0; i < sample_count; ++i) sample_rows[i] = i * get_row_count() / sample_count;
    return sample_rows;
  }

  std::filesystem::path path;
  std::string location_prefix;  ///< Precedes a line number in messages.
  /// Empty for a list without a header, whose columns are a path and a label or text.
  std::vector<std::string> column_names;
  char delimiter = '\0';  ///< A space for a list whose labels follow a space; NUL if the format has none.
  std::optional<size_t> split_column;  ///< The column by which the rows of one split were selected.
  std::set<size_t> nested_columns;     ///< The columns that hold JSON objects, whose cells are not stored.
  /// The class names that the integers of a column refer to, if the format declares them.
  std::map<size_t, std::vector<std::string>> declared_class_names;
  ErrorCollector errors;  ///< The errors of invalid rows, which are thrown once all columns are read.
  std::vector<std::string> warnings;
  std::vector<std::string> splits;  ///< The value of `Source::get_splits`.

 private:
  struct Row {
    int64_t first_cell;
    int64_t cell_count;
    int64_t line_number;
  };

  StringTable cells_;
  std::vector<Row> rows_;
};

}  // namespace headrace::tables
