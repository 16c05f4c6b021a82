#include "distributed/launch/job.hpp"

#include <sys/resource.h>

#include "core/error.hpp"
#include "distributed/launch/launcher.hpp"
#include "distributed/launch/watchdog.hpp"

namespace headrace {
namespace {

// The TCPStore server stalls without an error if it cannot accept a connection.
void raise_open_file_limit(int world_size) {
  // Rank 0 holds two store connections and one Gloo connection for each rank.
  const rlim_t required_count = 48 + 3 * rlim_t(world_size);
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = std::min(limit.rlim_max, limit.rlim_cur + required_count);
  if (limit.rlim_cur < required_count || setrlimit(RLIMIT_NOFILE, &limit) != 0) {
    fail("the limit on open files is {}, but {} processes need {}; raise it with ulimit -n", limit.rlim_cur,
         world_size, required_count);
  }
}

int run_rank(Job& job, const RankInfo& rank_info, std::chrono::seconds timeout,
             const std::function<void()>& prepare_job) {
  const Rendezvous rendezvous(rank_info, timeout);
  Watchdog watchdog(rendezvous.clone_connection(), rank_info, timeout);
  // The process group outlives a failure, so that peers do not report its closed sockets as the cause.
  RankContext rank_context{.rank_info = rank_info, .report_progress = [&] { watchdog.report_progress(); }};
  try {
    prepare_job();
    rank_context.report_progress();
    rank_context.process_group = rendezvous.create_process_group();
    watchdog.mark_group_formed();
    watchdog.finish_job(job.run(rank_context));
  } catch (const std::exception& error) {
    watchdog.abort_job(make_failure(error));
  }
}

int join_job(Job& job, const RankInfo& rank_info, std::optional<int> process_count) {
  raise_open_file_limit(rank_info.world_size);
  // A configuration error is deferred until after the rendezvous, so that only one rank reports it.
  std::chrono::seconds timeout = default_timeout;
  std::exception_ptr config_error;
  try {
    if (process_count > 1) {
      fail_input("--nproc is {}, but torchrun or Slurm has already started {} processes; remove --nproc",
                 *process_count, rank_info.world_size);
    }
    timeout = job.configure();
  } catch (const InputError&) {
    config_error = std::current_exception();
  }
  return run_rank(job, rank_info, timeout, [&] {
    if (config_error) std::rethrow_exception(config_error);
    job.prepare();
  });
}

}  // namespace

int run_job(Job& job, std::optional<int> process_count) {
  if (const auto rank_info = read_rank_info_from_environment())
    return join_job(job, *rank_info, process_count);

  const std::chrono::seconds timeout = job.configure();
  const int world_size =
      process_count ? *process_count : run_in_child_process([&] { return job.get_default_process_count(); });
  job.prepare();
  if (world_size == 1) return job.run(RankContext{});
  raise_open_file_limit(world_size);
  return launch_ranks(world_size,
                      [&](const RankInfo& rank_info) { return run_rank(job, rank_info, timeout, [] {}); });
}

}  // namespace headrace
