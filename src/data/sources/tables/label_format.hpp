#pragma once

#include "data/sources/source_options.hpp"
#include "data/sources/tables/class_resolver.hpp"

// Decides whether the cells of a label column are class names or lists of labels.

namespace headrace::tables {

/// Returns the labels of one cell: the elements of a list in brackets, or else the parts between `separator`,
/// which is a value of the option `label_separator` or empty.
std::vector<std::string> split_labels(std::string_view cell, std::string_view separator);

/// Returns the value of `label_separator` that suits `cells`, or an empty string if they need none.
std::string detect_label_separator(std::span<const LabelText> cells);

/// Returns whether the distinct `cells` of `column` are lists of labels. `class_names` are the training
/// set's, or empty. Throws InputError if both readings are plausible.
bool detect_multiple_labels(const Table& table, size_t column, std::span<const LabelText> cells,
                            const std::vector<std::string>& class_names);

}  // namespace headrace::tables
