#pragma once

#include <chrono>
#include <functional>
#include <optional>

#include "distributed/launch/rank_info.hpp"
#include "distributed/process_group.hpp"

namespace headrace {

/// The per-process state of a distributed job.
struct RankContext {
  RankInfo rank_info;
  ProcessGroup process_group;
  /// Reports progress to the watchdog. All ranks must call it at the same points.
  std::function<void()> report_progress = [] {};

  bool is_main_rank() const { return rank_info.rank == 0; }
};

constexpr std::chrono::seconds default_timeout{600};
constexpr std::chrono::seconds min_timeout{5};

/// A job for one or more processes, independent of the launcher. Its methods are called in declaration order.
class Job {
 public:
  virtual ~Job() = default;

  /// Reads the configuration and returns the stall timeout of the ranks. It must return quickly.
  virtual std::chrono::seconds configure() = 0;
  /// Returns the number of processes to start if none is specified. It is called in a child process, so it
  /// may initialize CUDA.
  virtual int get_default_process_count() const = 0;
  /// Does the setup that the ranks of one node can share, before they fork. It must leave no thread running.
  virtual void prepare() = 0;
  /// Runs one rank and returns its exit status.
  virtual int run(const RankContext& rank_context) = 0;
};

/// Runs `job` as one rank under torchrun, mpirun or Slurm, or otherwise starts `process_count` local
/// processes. Returns the exit status or throws, except in a rank of a multi-process job, which exits
/// instead.
int run_job(Job& job, std::optional<int> process_count);

}  // namespace headrace
