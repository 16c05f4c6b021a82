#include "distributed/launch/watchdog.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "data/remote/transfer_progress.hpp"
#include "distributed/launch/signals.hpp"

namespace headrace {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto heartbeat_period = 200ms;
constexpr int diagnosis_heartbeat_count = 7;
// The portion of the timeout that is reserved for diagnosing the cause and terminating all ranks.
constexpr auto diagnosis_duration = 2500ms;
// A dead peer blocks NCCL without any error, so a missing heartbeat has a separate, shorter timeout.
constexpr auto heartbeat_timeout = 7000ms;

std::atomic<Clock::time_point> suspension_deadline;

// Measures the time since a counter last changed. A long gap between polls means that this process was
// suspended, probably with the entire job, so it counts as at most one second.
class StallTimer {
 public:
  Clock::duration update_stall_time(int64_t counter) {
    const auto now = Clock::now();
    stall_time_ = counter == last_counter_
                      ? stall_time_ + std::min<Clock::duration>(now - last_poll_time_, 1s)
                      : Clock::duration();
    last_counter_ = counter;
    last_poll_time_ = now;
    return stall_time_;
  }

 private:
  int64_t last_counter_ = -1;
  Clock::time_point last_poll_time_;
  Clock::duration stall_time_{};
};

std::string make_heartbeat_key(int rank) { return fmt::format("heartbeat/{}", rank); }

/// Returns the subject and verb of a message about `ranks`: "rank 1 has" or "ranks 1, 2 have".
std::string format_rank_subject(const std::vector<int>& ranks) {
  return fmt::format(ranks.size() == 1 ? fmt::runtime("rank {} has") : fmt::runtime("ranks {} have"),
                     fmt::join(ranks, ", "));
}

[[noreturn]] void wait_for_termination() {
  while (true) pause();
}

}  // namespace

void suspend_stall_timeout(std::chrono::seconds duration) { suspension_deadline = Clock::now() + duration; }

Watchdog::Watchdog(Rendezvous store, RankInfo rank_info, std::chrono::seconds timeout)
    : store_(std::move(store)),
      rank_info_(std::move(rank_info)),
      timeout_(timeout),
      threads_{std::thread([this] {
                 try {
                   monitor_ranks();
                 } catch (const std::exception&) {
                   handle_store_loss();
                 }
               }),
               std::thread([this] { monitor_store(); })} {}

void Watchdog::abort_job(Failure failure) {
  failure_.set_value(std::move(failure));
  wait_for_termination();
}

void Watchdog::finish_job(int exit_status) {
  // A launcher kills this process as soon as any other rank has exited.
  std::fflush(stdout);
  report_progress();
  exit_status_ = exit_status;
  wait_for_termination();
}

void Watchdog::monitor_ranks() {
  auto failure = failure_.get_future();
  bool is_finish_reported = false;
  // Each rank monitors only the next rank's heartbeat, so the store's load is linear in the world size.
  const int neighbor_rank = (rank_info_.rank + 1) % rank_info_.world_size;
  StallTimer neighbor_timer;
  // While any rank has suspended the timeout, it increments a shared counter, which counts as progress.
  // A transfer of remote files counts as progress too.
  uint64_t transfer_count = 0;
  const auto count_progress = [&] {
    if (const uint64_t count = remote::get_transfer_activity_count();
        std::exchange(transfer_count, count) != count)
      report_progress();
    return progress_count_ +
           store_.add_to_counter("suspended", Clock::now() < suspension_deadline.load() ? 1 : 0);
  };
  for (StallTimer progress_timer;
       progress_timer.update_stall_time(count_progress()) < timeout_ - diagnosis_duration; send_heartbeat()) {
    if (failure.wait_for(0s) == std::future_status::ready) report_failure_and_exit(failure.get());
    if (const int signal = get_stop_signal(); signal != 0 && !has_group_) {
      report_failure_and_exit(
          Failure{128 + signal, fmt::format("rank {} received {} before all ranks had joined",
                                            rank_info_.rank, get_signal_name(signal))});
    }
    const int64_t heartbeat_count = store_.add_to_counter(make_heartbeat_key(neighbor_rank), 0) & UINT32_MAX;
    if (neighbor_timer.update_stall_time(heartbeat_count) >= heartbeat_timeout && heartbeat_count > 0)
      report_failure_and_exit(Failure{
          1, fmt::format("no heartbeat from rank {} for {} s", neighbor_rank, heartbeat_timeout / 1s)});
    if (exit_status_ < 0) continue;
    if (store_.add_to_counter("finished", std::exchange(is_finish_reported, true) ? 0 : 1) ==
        rank_info_.world_size)
      exit_after_all_ranks();
  }
  report_failure_and_exit({});
}

void Watchdog::exit_after_all_ranks() {
  all_finished_ = true;
  // The store must stay up until every rank has seen that all ranks have finished.
  for (int64_t exited_count = store_.add_to_counter("left", 1);
       rank_info_.is_store_server() && exited_count < rank_info_.world_size;
       exited_count = store_.add_to_counter("left", 0)) {
    std::this_thread::sleep_for(2ms);
  }
  exit_immediately(exit_status_);
}

// A call to a hung store never returns, so a separate thread must detect it.
void Watchdog::monitor_store() {
  for (StallTimer heartbeat_timer; heartbeat_timer.update_stall_time(heartbeat_count_) <
                                   std::min(timeout_ - diagnosis_duration, heartbeat_timeout);) {
    std::this_thread::sleep_for(heartbeat_period);
  }
  handle_store_loss();
}

void Watchdog::send_heartbeat() {
  const int64_t progress_count = progress_count_;
  store_.add_to_counter(make_heartbeat_key(rank_info_.rank),
                        ((progress_count - std::exchange(sent_progress_count_, progress_count)) << 32) + 1);
  ++heartbeat_count_;
  if (const auto exit_status = static_cast<int>(store_.add_to_counter("status", 0)); exit_status != 0) {
    // The other ranks need the store to read the exit status.
    if (rank_info_.is_store_server()) std::this_thread::sleep_for(3 * heartbeat_period);
    exit_immediately(exit_status);
  }
  std::this_thread::sleep_for(exit_status_ < 0 ? heartbeat_period : 10ms);
}

std::vector<Watchdog::Heartbeat> Watchdog::read_heartbeats() const {
  std::vector<Heartbeat> heartbeats;
  for (int rank = 0; rank < rank_info_.world_size; ++rank) {
    const int64_t packed_counters = store_.add_to_counter(make_heartbeat_key(rank), 0);
    heartbeats.push_back({packed_counters & UINT32_MAX, packed_counters >> 32});
  }
  return heartbeats;
}

Failure Watchdog::diagnose_failure(const std::optional<Failure>& local_failure) {
  if (local_failure && local_failure->exit_status != 1) return *local_failure;

  // Any other error may only be the result of a connection that a dead rank has dropped.
  const std::vector<Heartbeat> initial_heartbeats = read_heartbeats();
  for (const auto deadline = Clock::now() + diagnosis_heartbeat_count * heartbeat_period;
       Clock::now() < deadline;)
    send_heartbeat();
  const std::vector<Heartbeat> final_heartbeats = read_heartbeats();

  const auto [slowest_heartbeat, fastest_heartbeat] =
      std::ranges::minmax(final_heartbeats, {}, &Heartbeat::progress_count);
  std::vector<int> missing_ranks;
  std::vector<int> unresponsive_ranks;
  std::vector<int> lagging_ranks;
  for (int rank = 0; rank < rank_info_.world_size; ++rank) {
    if (final_heartbeats[rank].heartbeat_count == initial_heartbeats[rank].heartbeat_count)
      (final_heartbeats[rank].heartbeat_count == 0 ? missing_ranks : unresponsive_ranks).push_back(rank);
    if (final_heartbeats[rank].progress_count == slowest_heartbeat.progress_count)
      lagging_ranks.push_back(rank);
  }
  const std::string timeout_text = fmt::format("(timeout is {} s)", timeout_.count());
  if (!unresponsive_ranks.empty()) {
    return {1, fmt::format("{} {}; check the node, then continue with --resume",
                           format_rank_subject(unresponsive_ranks),
                           local_failure ? "died" : "died or frozen " + timeout_text)};
  }
  if (local_failure) return {1, fmt::format("rank {}: {}", rank_info_.rank, local_failure->message)};
  if (!missing_ranks.empty()) {
    return {1, fmt::format("{} not joined {}; start all {} ranks", format_rank_subject(missing_ranks),
                           timeout_text, rank_info_.world_size)};
  }
  return {1, fmt::format("{} made no progress {}; check the disks and devices, or increase timeout",
                         slowest_heartbeat.progress_count == fastest_heartbeat.progress_count
                             ? "all ranks have"
                             : format_rank_subject(lagging_ranks),
                         timeout_text)};
}

void Watchdog::report_failure_and_exit(const std::optional<Failure>& local_failure) {
  // A claim expires, in case its rank dies before it completes the diagnosis.
  for (int round = 0; store_.add_to_counter(fmt::format("claim/{}", round), 1) != 1; ++round) {
    for (const auto deadline = Clock::now() + 2 * diagnosis_duration; Clock::now() < deadline;)
      send_heartbeat();
  }
  const Failure failure = diagnose_failure(local_failure);
  if (is_reporting_.exchange(true)) wait_for_termination();
  failure.print();
  try {
    store_.add_to_counter("status", failure.exit_status);
    send_heartbeat();
  } catch (const std::exception&) {
    exit_immediately(failure.exit_status);  // The other ranks have exited, which closed the store.
  }
  exit_immediately(failure.exit_status);
}

void Watchdog::handle_store_loss() {
  if (all_finished_) exit_immediately(exit_status_);
  if (is_reporting_.exchange(true)) wait_for_termination();
  // If the launcher saw rank 0 die, it kills the other ranks during this delay and reports the exact cause.
  std::this_thread::sleep_for(1s);
  // The ranks cannot coordinate without the store, so one rank per node reports the error.
  const bool is_backup_reporter = !rank_info_.launcher_hosts_store && rank_info_.rank == 1;
  if (is_backup_reporter || (rank_info_.local_rank == 0 && !rank_info_.is_store_server())) {
    Failure{1, fmt::format("{} has died or frozen; check the node {}, then continue with --resume",
                           rank_info_.launcher_hosts_store ? "the launcher of rank 0" : "rank 0",
                           rank_info_.master_address)}
        .print();
  } else {
    std::this_thread::sleep_for(1s);
  }
  exit_immediately(1);
}

}  // namespace headrace
