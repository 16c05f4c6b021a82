#pragma once

#include <cstdint>
#include <string_view>

namespace headrace {

/// Returns the Levenshtein distance: the minimum number of insertions, deletions and substitutions that
/// transform `source` into `target`.
int64_t compute_edit_distance(std::u32string_view source, std::u32string_view target);

}  // namespace headrace
