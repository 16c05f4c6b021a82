#pragma once

#include "data/sources/tables/table.hpp"
#include "data/sources/tables/table_labels.hpp"

namespace headrace::tables {

/// Returns whether `column` holds quantities instead of classes. Throws InputError if its integers may be
/// either.
bool is_numeric_column(const Table& table, size_t column, const SourceOptions& options);

/// Fills the values and class names of `result` from `columns`, or from the lists in a single column. Invalid
/// numbers become errors of `table`. Throws InputError for a list of another length.
void read_numbers(Table& table, std::span<const size_t> columns, TableLabels& result);

}  // namespace headrace::tables
