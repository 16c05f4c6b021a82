#include "train/control_flags.hpp"

#include "distributed/launch/signals.hpp"

namespace headrace {

ControlFlags all_reduce_flags(const ControlFlags& local_flags, const ProcessGroup& group) {
  std::vector<double> rank_counts;
  for (const bool is_set : {local_flags.is_time_limit_reached, local_flags.is_periodic_save_due,
                            local_flags.is_last_save_due, local_flags.is_stop_requested})
    rank_counts.push_back(is_set ? 1 : 0);
  const size_t signal_offset = rank_counts.size();
  for (const int signal : stop_signals) rank_counts.push_back(local_flags.signal == signal ? 1 : 0);
  rank_counts = group.all_reduce(std::move(rank_counts));

  ControlFlags global_flags{.is_time_limit_reached = rank_counts[0] > 0,
                            .is_periodic_save_due = rank_counts[1] > 0,
                            .is_last_save_due = rank_counts[2] > 0,
                            .is_stop_requested = rank_counts[3] > 0};
  for (size_t i = 0; i < stop_signals.size(); ++i) {
    if (rank_counts[signal_offset + i] > 0) global_flags.signal = stop_signals[i];
  }
  return global_flags;
}

}  // namespace headrace
