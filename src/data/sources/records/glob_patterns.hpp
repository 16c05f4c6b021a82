#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace headrace::records {

constexpr size_t max_shard_count = 1'000'000;

/// Returns the names that the groups "{a,b}" and "{007..012}" of `pattern` specify. Throws InputError.
std::vector<std::string> expand_braces(const std::string& pattern);

/// Returns the paths that match a pattern with "{a,b}", "{007..012}", "*", "?" and "[...]". The matches of
/// one wildcard are sorted lexicographically. Throws InputError if any alternative matches nothing.
std::vector<std::filesystem::path> expand_pattern(const std::filesystem::path& pattern);

}  // namespace headrace::records
