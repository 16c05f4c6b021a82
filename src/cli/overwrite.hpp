#pragma once

#include <filesystem>
#include <functional>
#include <string_view>

namespace headrace {

/// Throws InputError unless `path` does not exist, is an empty file, or has contents that
/// `is_previous_output` recognizes as an output of the same kind. `description` names that kind, as in "a
/// preview".
void check_overwrite(const std::filesystem::path& path, std::string_view description,
                     const std::function<bool(std::string_view)>& is_previous_output);

}  // namespace headrace
