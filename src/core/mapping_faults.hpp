#pragma once

#include <cstdint>
#include <span>
#include <string_view>

// Reading a mapped page raises SIGBUS if the file was truncated or its device fails. The faulting code cannot
// continue, so the process prints the file's path and exits with status 2. Both functions are thread-safe.

namespace headrace {

/// Attributes page faults within `mapping` to `path`. The first call installs the signal handler, which
/// forwards every other SIGBUS to the previous handler.
void register_mapping(std::span<const uint8_t> mapping, std::string_view path);
/// Removes the registration of `mapping`. Call it before munmap.
void unregister_mapping(std::span<const uint8_t> mapping);

}  // namespace headrace
