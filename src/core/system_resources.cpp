#include "core/system_resources.hpp"

#include <sched.h>
#include <sys/resource.h>
#ifdef __SSE__
#include <xmmintrin.h>
#endif

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <optional>
#include <string>
#include <vector>

namespace headrace {
namespace {

namespace fs = std::filesystem;

// Returns the number after the word `key` in a file, or its first word if `key` is empty. Returns nullopt for
// "max" and for a missing file.
std::optional<int64_t> read_number(const fs::path& path, const std::string& key = "") {
  std::ifstream file(path);
  for (std::string word; word != key && file >> word;) {
  }
  int64_t value = 0;
  return file >> value && value >= 0 ? std::optional(value) : std::nullopt;
}

// Returns this process's cgroup v1 or v2 directories for `controller`. Ancestors are included, because any of
// them may set a limit.
std::vector<fs::path> list_cgroup_directories(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> directories;
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string id, controller_names, path; std::getline(file, id, ':') &&
                                               std::getline(file, controller_names, ':') &&
                                               std::getline(file, path);) {
    if (!controller_names.empty() &&
        ("," + controller_names + ",").find("," + controller + ",") == std::string::npos)
      continue;
    directories.push_back(root / "sys/fs/cgroup" / (controller_names.empty() ? "" : controller));
    for (const fs::path& path_component : fs::path(path).relative_path())
      directories.push_back(directories.back() / path_component);
  }
  return directories;
}

}  // namespace

int get_usable_core_count(const fs::path& root) {
  cpu_set_t mask;
  int64_t core_count = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : CPU_SETSIZE;
  for (const fs::path& directory : list_cgroup_directories(root, "cpu")) {
    auto quota = read_number(directory / "cpu.max");
    const auto period = quota ? read_number(directory / "cpu.max", std::to_string(*quota))
                              : read_number(directory / "cpu.cfs_period_us");
    if (!quota) quota = read_number(directory / "cpu.cfs_quota_us");
    if (quota && period > 0) core_count = std::min(core_count, (*quota + *period - 1) / *period);
  }
  return static_cast<int>(std::max<int64_t>(core_count, 1));
}

int64_t get_available_memory_bytes(const fs::path& root) {
  int64_t available_bytes = read_number(root / "proc/meminfo", "MemAvailable:").value_or(0) * 1024;
  for (const fs::path& directory : list_cgroup_directories(root, "memory")) {
    // The page cache is not counted as used, because the kernel reclaims it on demand.
    const int64_t used_bytes = read_number(directory / "memory.stat", "anon")
                                   .value_or(read_number(directory / "memory.stat", "total_rss").value_or(0));
    for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
      if (const auto limit = read_number(directory / name))
        available_bytes = std::min(available_bytes, *limit - used_bytes);
    }
  }
  for (const auto& [resource, key] : {std::pair{RLIMIT_AS, "VmSize:"}, {RLIMIT_DATA, "VmData:"}}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur > INT64_MAX) continue;
    available_bytes =
        std::min(available_bytes, static_cast<int64_t>(limit.rlim_cur) -
                                      read_number(root / "proc/self/status", key).value_or(0) * 1024);
  }
  return std::max<int64_t>(available_bytes, 0);
}

int get_local_rank_count(int default_count) {
  for (const char* name :
       {"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_STEP_TASKS_PER_NODE"}) {
    const char* text = std::getenv(name);
    if (text != nullptr) return static_cast<int>(std::clamp(std::strtol(text, nullptr, 10), 1L, 4096L));
  }
  return default_count;
}

void flush_denormals() {
#ifdef __SSE__
  constexpr unsigned ftz_daz_flags = 0x8040;
  _mm_setcsr(_mm_getcsr() | ftz_daz_flags);
#endif
}

}  // namespace headrace
