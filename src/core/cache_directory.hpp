#pragma once

#include <filesystem>
#include <string_view>

namespace headrace {

/// Returns a directory for `purpose` that only this user can access, and creates it if needed. Its parent is
/// $HEADRACE_CACHE if set, otherwise the user's cache directory or the temporary directory. Throws Error.
std::filesystem::path get_cache_directory(std::string_view purpose);

}  // namespace headrace
