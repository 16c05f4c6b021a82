#pragma once

#include "data/sources/source_options.hpp"
#include "data/sources/tables/table.hpp"

// Checks which rows of a table are samples of the requested split. Every function here throws InputError.

namespace headrace::tables {

/// Keeps only the rows of `options.split`, and sets `table.splits`, if the table has rows of several splits.
/// A row's split is its value in a column such as `split`, or else the first directory in which the paths of
/// `path_column` differ. Returns whether the table has several splits.
bool select_split_rows(Table& table, std::optional<size_t> path_column, const SourceOptions& options);

/// Rejects a table with a header in which many consecutive rows give different `labels` to the same image.
void reject_one_row_per_label(const Table& table, size_t image_column, std::span<const int64_t> labels);

}  // namespace headrace::tables
