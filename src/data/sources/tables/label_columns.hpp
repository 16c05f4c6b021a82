#pragma once

#include "data/sources/tables/table.hpp"
#include "data/sources/tables/table_labels.hpp"

namespace headrace::tables {

/// Reads `columns` as classes, as multi-label rows or as numbers. Invalid cells become errors of `table`.
/// Throws InputError if the reading is ambiguous.
TableLabels read_labels(Table& table, std::span<const size_t> columns, const SourceOptions& options);

}  // namespace headrace::tables
