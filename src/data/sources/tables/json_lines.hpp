#pragma once

#include "data/sources/tables/table.hpp"

namespace headrace::tables {

/// Reads up to `max_row_count` rows of a file with one JSON object per line. The keys are the columns. A list
/// of scalars becomes a cell with its JSON text, and null an empty cell. Throws InputError.
Table read_json_lines(const std::filesystem::path& path, int64_t max_row_count = all_rows);

/// Returns the elements of a cell such as `["a", "b"]`, or Python's `['a', 'b']`, or nullopt for other text.
std::optional<std::vector<std::string>> parse_list_cell(std::string_view cell);

}  // namespace headrace::tables
