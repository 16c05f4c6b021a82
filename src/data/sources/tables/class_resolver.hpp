#pragma once

#include "data/sources/tables/table.hpp"

namespace headrace::tables {

/// One of the distinct labels of a column.
struct LabelText {
  std::string_view text;
  int64_t row = 0;  ///< The row of its first occurrence.
};

/// Returns the class index of each of `texts`, which are integers or class names. An invalid one becomes -1
/// and an error of `table`. If `class_names` is empty and the texts are names, it is filled with them,
/// sorted. With `accepts_any_name`, text such as "1.5" is a name too.
std::vector<int64_t> resolve_classes(Table& table, size_t column, std::span<const LabelText> texts,
                                     bool accepts_any_name, std::vector<std::string>& class_names);

}  // namespace headrace::tables
