#pragma once

#include "data/sources/source.hpp"
#include "data/sources/source_options.hpp"

namespace headrace {

/// Declares and parses the option `text_direction`.
std::string parse_text_direction(Options& options);

/// Returns whether the text is right-to-left according to the option `text_direction`, or if that is "auto",
/// according to the training set's `inferred_options`.
bool is_text_right_to_left(std::string_view text_direction, const ConfigNode& inferred_options);

/// Returns `source`, with `text_direction: rtl` among its inferred options if it has right-to-left text in
/// logical order. The texts are not changed: the task reorders them.
SourcePtr infer_text_direction(SourcePtr source, const SourceOptions& options);

}  // namespace headrace
