#pragma once

#include "data/sources/source.hpp"
#include "data/sources/tables/label_columns.hpp"

// Combines the images of a table's rows with the targets in its columns. Every function in this file throws
// InputError for invalid input, which includes the errors that the table has collected.

namespace headrace::tables {

/// Returns the source of `images` with `labels`, and with the table's warnings and splits. If `labels` has no
/// targets, the source has those of `images`. `user_options` tells which of the used options were inferred.
SourcePtr make_table_source(Table& table, SourcePtr images, TableLabels labels = {},
                            const TableOptions& user_options = {});

/// Returns the source of `images` with the transcriptions in `column`.
SourcePtr make_text_table_source(Table& table, SourcePtr images, size_t column, const SourceOptions& options);

using DatasetOpener = SourcePtr (*)(const std::filesystem::path&, const SourceOptions&);

/// Returns `options` with the classes and the inferred options of the training split at `path`, if it has
/// one. Opening another split of `path` with them gives the same labels as the training split has.
SourceOptions inherit_training_classes(const std::filesystem::path& path, SourceOptions options,
                                       DatasetOpener open_dataset);

}  // namespace headrace::tables
