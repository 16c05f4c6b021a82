#pragma once

#include <cstdint>
#include <filesystem>

namespace headrace {

/// Returns the number of cores that this process may use, given its affinity mask and its cgroup quotas.
/// `root` replaces "/", so that tests can supply /proc and /sys.
int get_usable_core_count(const std::filesystem::path& root = "/");

/// Returns the number of bytes that this process can still allocate: the minimum of the host's available
/// memory and the headroom under its cgroup limits and `ulimit`.
int64_t get_available_memory_bytes(const std::filesystem::path& root = "/");

/// Returns the number of ranks on this node from the launcher's environment variables, or `default_count` if
/// none is set.
int get_local_rank_count(int default_count = 1);

/// Makes the calling thread flush denormal numbers to zero, because many CPUs process them slowly.
void flush_denormals();

}  // namespace headrace
