#pragma once

#include "data/sources/source_options.hpp"
#include "data/sources/tables/table.hpp"

// Reads CSV and TSV files that have a header row. Every function in this file throws InputError.

namespace headrace::tables {

/// The number of leading rows in which a title or a header is expected.
constexpr int max_header_row_count = 8;

struct CsvHeader {
  std::vector<std::string> column_names;
  char delimiter = ',';
  int64_t line_number = 0;
  bool has_trailing_delimiter = false;
  bool has_paths_in_first_column = false;  ///< Judged by the first row after the header.
};

/// Returns whether `cell` has a directory or an extension, unlike a column name or a title.
bool is_path_like(std::string_view cell);

/// Returns the header of a delimited file, after any title rows, or nullopt if its first row is a sample.
std::optional<CsvHeader> find_csv_header(const std::filesystem::path& path, const TableOptions& options);

/// Reads up to `max_row_count` rows after `header`.
Table read_csv_table(const std::filesystem::path& path, const CsvHeader& header, int64_t max_row_count);

}  // namespace headrace::tables
