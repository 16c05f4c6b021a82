#pragma once

#include "data/sources/tables/table.hpp"

namespace headrace {

/// Returns whether any line of the list has text after its path.
bool has_second_column(const std::filesystem::path& list_path);

struct TextListLayout {
  int64_t header_line_number = 0;  ///< The last line that is not a sample, or 0 to detect a header.
  bool has_unquoted_commas =
      false;  ///< Whether a text after a comma may contain commas, as in EasyOCR's lists.
  int64_t max_row_count = tables::all_rows;
};

/// Reads a file whose lines contain a path, a separator and the text, including ICDAR's and Synth90k's lists.
/// Throws InputError.
tables::Table read_text_list(const std::filesystem::path& path, const TextListLayout& layout);

}  // namespace headrace
