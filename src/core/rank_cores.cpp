#include "core/rank_cores.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "core/system_resources.hpp"

namespace headrace {
namespace {

// Returns 0 if the environment variable is not set.
int read_environment_count(const char* name) {
  const char* text = std::getenv(name);
  return text != nullptr ? static_cast<int>(std::clamp(std::strtol(text, nullptr, 10), 0L, 65536L)) : 0;
}

// Returns 0 if the affinity mask cannot be read.
int count_bound_cores(pid_t pid) {
  cpu_set_t mask;
  return sched_getaffinity(pid, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : 0;
}

// Returns the number of cores that the launcher had for all ranks on this node, or 0 if it is unknown.
int count_launcher_cores(int local_rank_count) {
  // torchrun's ranks share their affinity mask, even inside a Slurm task.
  if (read_environment_count("LOCAL_WORLD_SIZE") > 0) return 0;
  if (read_environment_count("OMPI_COMM_WORLD_LOCAL_SIZE") > 0 ||
      read_environment_count("MPI_LOCALNRANKS") > 0) {
    const int parent_core_count = count_bound_cores(getppid());
    return parent_core_count > count_bound_cores(0) ? parent_core_count : 0;
  }
  if (const int task_core_count = read_environment_count("SLURM_CPUS_PER_TASK"); task_core_count > 0)
    return task_core_count * local_rank_count;
  return read_environment_count("SLURM_STEP_TASKS_PER_NODE") > 0
             ? read_environment_count("SLURM_CPUS_ON_NODE")
             : 0;
}

}  // namespace

int get_cores_per_rank(int local_rank_count) {
  const int core_count = get_usable_core_count();
  const int launcher_core_count = count_launcher_cores(local_rank_count);
  return std::clamp((launcher_core_count > 0 ? launcher_core_count : core_count) / local_rank_count, 1,
                    core_count);
}

}  // namespace headrace
