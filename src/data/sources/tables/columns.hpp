#pragma once

#include "data/sources/source_options.hpp"
#include "data/sources/tables/table.hpp"

// Selects the columns of a table by name. Every function in this file throws InputError for a table that is
// ambiguous or lacks a column that an option names.

namespace headrace::tables {

/// Returns whether `cells` has a name that datasets commonly give to a column, or one that `options` sets.
bool has_known_column_name(std::span<const std::string> cells, const TableOptions& options);

/// Returns whether the label column has one of the usual names of class columns, or is an identifier.
bool is_class_column_name(const std::string& name);
/// Returns whether `name` describes a quantity, such as "age" or "price".
bool is_quantity_column_name(const std::string& name);

/// Returns whether the table is read as transcriptions although no target is requested.
bool implies_text(std::span<const std::string> column_names, const SourceOptions& options);

/// Returns whether a column has one of the usual names of label columns.
bool has_label_column(std::span<const std::string> column_names);

/// Returns the column that assigns the rows to several splits, which is recognized by its name or its values.
std::optional<size_t> find_split_column(const Table& table, const TableOptions& options);
/// Returns "train", "val" or "test" for a cell of a split column, or an empty string.
std::string_view parse_split_cell(const std::string& column_name, std::string_view cell);

size_t select_image_column(const Table& table, const TableOptions& options);
/// Returns no column for an unlabeled table. `image_column` is nullopt if the images are stored elsewhere.
std::vector<size_t> select_label_columns(Table& table, std::optional<size_t> image_column,
                                         const SourceOptions& options);
size_t select_text_column(const Table& table, std::optional<size_t> image_column,
                          const TableOptions& options);

/// Parses 0, 1, -1, true or false.
std::optional<int> parse_flag(std::string_view cell);
/// Returns whether every cell of `columns` is such a flag.
bool has_only_flags(const Table& table, std::span<const size_t> columns);

/// Returns the column names for an error message.
std::string format_column_names(const Table& table);

}  // namespace headrace::tables
