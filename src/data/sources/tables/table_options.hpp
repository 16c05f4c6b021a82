#pragma once

#include "data/sources/source_options.hpp"

namespace headrace::tables {

/// Declares and parses the options of tables. Throws InputError.
TableOptions parse_table_options(Options& options);

/// Returns `options.tables`, with the values of `options.inferred_options` for the options that are not set.
TableOptions resolve_table_options(const SourceOptions& options);

/// Returns the map of the options that `used_options` sets and `user_options` does not, or a null node.
ConfigNode collect_inferred_options(const TableOptions& used_options, const TableOptions& user_options);

/// Returns whether the task or the user asks for transcriptions.
inline bool is_text_requested(const SourceOptions& options) {
  return options.required_fields.has_text || options.format == "text";
}

}  // namespace headrace::tables
