#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <future>
#include <optional>
#include <thread>
#include <vector>

#include "distributed/launch/failure.hpp"
#include "distributed/launch/rendezvous.hpp"

namespace headrace {

/// Exempts all ranks from the stall timeout for the next `duration`, while this process does slow work such
/// as compilation. A later call replaces the duration, and zero ends the exemption. Thread-safe.
void suspend_stall_timeout(std::chrono::seconds duration);

/// Terminates all ranks of a job, with a single error message, when one of them fails, dies or hangs.
///
/// Each rank's watchdog publishes two counters in the store: its heartbeats, and the progress reports of its
/// main thread. The first rank that detects a problem claims the diagnosis. It reports a rank without a
/// heartbeat, or otherwise the ranks with the least progress, and sets the exit status for all ranks. Every
/// exit path terminates the process.
class Watchdog {
 public:
  /// A stall terminates the job within `timeout`, whose last 2.5 seconds are reserved for the diagnosis.
  Watchdog(Rendezvous store, RankInfo rank_info, std::chrono::seconds timeout);

  /// Increments the progress counter. All ranks must call it at the same points.
  void report_progress() { ++progress_count_; }
  /// Records that the process group exists. Before that, a stop signal terminates the job immediately,
  /// because the main thread is blocked waiting for its peers.
  void mark_group_formed() { has_group_ = true; }
  /// Terminates all ranks with `failure`, or with the failure on another rank that caused it.
  [[noreturn]] void abort_job(Failure failure);
  /// Waits for the other ranks to finish, and then exits with `exit_status`.
  [[noreturn]] void finish_job(int exit_status);

 private:
  struct Heartbeat {
    int64_t heartbeat_count;
    int64_t progress_count;
  };

  void monitor_ranks();
  void monitor_store();
  void send_heartbeat();
  std::vector<Heartbeat> read_heartbeats() const;
  Failure diagnose_failure(const std::optional<Failure>& local_failure);
  [[noreturn]] void report_failure_and_exit(const std::optional<Failure>& local_failure);
  [[noreturn]] void exit_after_all_ranks();
  [[noreturn]] void handle_store_loss();

  Rendezvous store_;
  RankInfo rank_info_;
  std::chrono::seconds timeout_;

  std::atomic<bool> has_group_ = false;
  std::atomic<int64_t> progress_count_ = 0;
  int64_t sent_progress_count_ = 0;
  std::atomic<int64_t> heartbeat_count_ = 0;
  std::promise<Failure> failure_;
  std::atomic<int> exit_status_ = -1;
  std::atomic<bool> all_finished_ = false;
  std::atomic<bool> is_reporting_ = false;
  std::array<std::thread, 2> threads_;
};

}  // namespace headrace
