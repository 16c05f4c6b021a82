#pragma once

#include <string>

#include "data/sources/source.hpp"

namespace headrace {

/// Returns why a model can learn nothing from `source`, or why its metrics would be meaningless: constant
/// images, a single label value, only ignored pixels, or no usable box. Returns an empty string otherwise.
/// Only the targets in `required_fields` are examined.
///
/// It stops at the first samples that disprove each cause, and decodes at most a fixed, seeded subset. It
/// skips unreadable samples, which the loader reports.
std::string find_unlearnable_cause(const Source& source, TargetFields required_fields, bool is_training_set);

}  // namespace headrace
