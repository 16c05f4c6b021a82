#pragma once

#include "data/sources/source_options.hpp"
#include "data/sources/tables/table.hpp"

namespace headrace {

/// Reads up to `max_row_count` rows of a text file with an image path and an optional label on each line.
/// Throws InputError.
tables::Table read_label_list(const std::filesystem::path& path, const TableOptions& options,
                              int64_t max_row_count);

}  // namespace headrace
