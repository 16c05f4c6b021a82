#pragma once

#include "data/sources/source_options.hpp"

namespace headrace::tables {

/// The labels of all rows of a table. At most one of `labels`, `label_offsets` and `values` is not empty.
struct TableLabels {
  bool has_vectors() const { return !label_offsets.empty() || !values.empty(); }

  std::vector<std::string> class_names;  ///< For numeric values, the names of their columns.
  std::vector<int64_t> labels;           ///< One class for each row.
  /// For multi-label rows: the start of each row in `label_indices`, and then the end of the last one.
  std::vector<int64_t> label_offsets;
  std::vector<int32_t> label_indices;
  std::vector<float> values;  ///< [rows, class_names.size()]
  TableOptions used_options;  ///< The options, with the values that were inferred.
};

}  // namespace headrace::tables
