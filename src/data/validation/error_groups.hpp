#pragma once

#include <span>
#include <string>
#include <vector>

namespace headrace {

/// Groups the `messages` that differ only in their paths, numbers and quoted values. The groups are in the
/// order of their first messages, and view the strings of `messages`.
std::vector<std::vector<std::string_view>> group_errors_by_cause(std::span<const std::string> messages);

}  // namespace headrace
