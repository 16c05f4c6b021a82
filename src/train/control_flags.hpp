#pragma once

#include "distributed/process_group.hpp"

namespace headrace {

/// Stop and save requests that one rank may detect locally, but that all ranks must act on at the same step.
struct ControlFlags {
  int signal = 0;  ///< The number of a stop signal, or 0.
  bool is_time_limit_reached = false;
  bool is_periodic_save_due = false;
  bool is_last_save_due = false;
  bool is_stop_requested = false;  ///< Set by a callback.
};

/// Collective. Returns the logical OR of each flag over all ranks. The all-reduce runs on the CPU, so it
/// never waits for a GPU.
ControlFlags all_reduce_flags(const ControlFlags& local_flags, const ProcessGroup& group);

}  // namespace headrace
