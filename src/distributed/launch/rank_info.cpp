#include "distributed/launch/rank_info.hpp"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <filesystem>

#include "core/error.hpp"
#include "core/random.hpp"
#include "core/system_resources.hpp"

namespace headrace {
namespace {

constexpr int64_t max_world_size = 1 << 20;

std::string get_env_string(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::optional<int64_t> get_env_integer(const char* name, int64_t min_value, int64_t max_value) {
  const std::string value = get_env_string(name);
  if (value.empty()) return {};
  int64_t result = 0;
  const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), result);
  if (error != std::errc() || *end != '\0' || result < min_value || result > max_value) {
    fail_input("the environment variable {} is '{}'; use an integer from {} to {}", name, value, min_value,
               max_value);
  }
  return result;
}

RankInfo read_rank_info(int world_size, const char* rank_variable, const char* local_rank_variable) {
  const auto rank = get_env_integer(rank_variable, 0, world_size - 1);
  if (!rank) fail_input("the world size is {}, but {} is not set; set it", world_size, rank_variable);
  return {.rank = static_cast<int>(*rank),
          .world_size = world_size,
          .local_rank = static_cast<int>(get_env_integer(local_rank_variable, 0, world_size - 1).value_or(0)),
          .local_world_size = get_local_rank_count(),
          .master_address = get_env_string("MASTER_ADDR"),
          .master_port = static_cast<int>(get_env_integer("MASTER_PORT", 1, 65535).value_or(0))};
}

std::optional<RankInfo> read_torchrun_environment() {
  const int world_size = static_cast<int>(get_env_integer("WORLD_SIZE", 1, max_world_size).value_or(1));
  if (world_size == 1) return {};
  RankInfo rank_info = read_rank_info(world_size, "RANK", "LOCAL_RANK");
  rank_info.launcher_hosts_store = get_env_string("TORCHELASTIC_USE_AGENT_STORE") == "True";
  return rank_info;
}

// Returns whether this process was started from the shell of `srun --pty`, which only task 0 runs. Steps that
// such a shell launches inherit SLURM_PTY_PORT, but their tasks read from a pipe.
bool is_in_srun_terminal() {
  if (get_env_string("SLURM_PTY_PORT").empty() || get_env_string("SLURM_PROCID") != "0") return false;
  const auto task_pid = get_env_integer("SLURM_TASK_PID", 1, INT32_MAX);
  std::error_code error;
  const auto stdin_path =
      std::filesystem::read_symlink(fmt::format("/proc/{}/fd/0", task_pid.value_or(0)), error);
  return task_pid != getpid() && (error || stdin_path.native().starts_with("/dev/pts/"));
}

// Reads the variables of Open MPI, or of Hydra, which MPICH and Intel MPI use. srun also sets PMI_RANK.
std::optional<RankInfo> read_mpirun_environment(bool is_open_mpi) {
  const int world_size = static_cast<int>(
      get_env_integer(is_open_mpi ? "OMPI_COMM_WORLD_SIZE" : "PMI_SIZE", 1, max_world_size).value_or(1));
  if (world_size == 1) return {};
  if (is_open_mpi) return read_rank_info(world_size, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK");
  RankInfo rank_info = read_rank_info(world_size, "PMI_RANK", "MPI_LOCALRANKID");
  rank_info.local_world_size =
      static_cast<int>(get_env_integer("MPI_LOCALNRANKS", 1, world_size).value_or(1));
  return rank_info;
}

std::optional<RankInfo> read_slurm_environment() {
  // A batch script or an interactive shell is a single process, regardless of the job's task count. It has no
  // step ID, or a reserved one at the top of the range.
  const auto step_id = get_env_integer("SLURM_STEP_ID", INT32_MIN, UINT32_MAX);
  if (!step_id || *step_id < 0 || *step_id > INT32_MAX || is_in_srun_terminal()) return {};
  const auto task_count = get_env_integer("SLURM_STEP_NUM_TASKS", 1, max_world_size);
  const int world_size = static_cast<int>(
      task_count ? *task_count : get_env_integer("SLURM_NTASKS", 1, max_world_size).value_or(1));
  if (world_size == 1) return {};

  RankInfo rank_info = read_rank_info(world_size, "SLURM_PROCID", "SLURM_LOCALID");
  if (rank_info.master_address.empty())
    rank_info.master_address = parse_first_host(get_env_string("SLURM_STEP_NODELIST"));
  if (rank_info.master_address.empty())
    rank_info.master_address = parse_first_host(get_env_string("SLURM_JOB_NODELIST"));
  rank_info.job_id = get_env_string("SLURM_JOB_ID") + "." + get_env_string("SLURM_STEP_ID");
  if (rank_info.master_port == 0) {
    // The port is below the kernel's ephemeral range, and differs between jobs and steps that share a node.
    const int64_t job_id = get_env_integer("SLURM_JOB_ID", 0, UINT32_MAX).value_or(0);
    rank_info.master_port = static_cast<int>(10'000 + (job_id + mix_bits(*step_id) % 19'000) % 19'000);
  }
  return rank_info;
}

}  // namespace

std::optional<RankInfo> read_rank_info_from_environment() {
  // Slurm scripts often export WORLD_SIZE while srun assigns the ranks, so only RANK identifies torchrun.
  const bool is_open_mpi = !get_env_string("OMPI_COMM_WORLD_RANK").empty();
  auto rank_info = !get_env_string("RANK").empty() ? read_torchrun_environment()
                   : is_open_mpi || !get_env_string("MPI_LOCALRANKID").empty()
                       ? read_mpirun_environment(is_open_mpi)
                       : read_slurm_environment();
  if (!rank_info) return {};
  if (rank_info->master_address.empty() || rank_info->master_port == 0) {
    fail_input(
        "the world size is {}, but the rendezvous address is incomplete; set MASTER_ADDR and MASTER_PORT",
        rank_info->world_size);
  }
  if (rank_info->local_world_size == rank_info->world_size && !rank_info->launcher_hosts_store)
    rank_info->master_address = "127.0.0.1";
  return rank_info;
}

std::string parse_first_host(std::string_view node_list) {
  std::string host;
  for (size_t i = 0; i < node_list.size() && node_list[i] != ','; ++i) {
    if (node_list[i] != '[') {
      host += node_list[i];
      continue;
    }
    host += node_list.substr(i + 1, node_list.find_first_of("-,]", i) - i - 1);
    i = std::min(node_list.find(']', i), node_list.size());
  }
  return host;
}

}  // namespace headrace
