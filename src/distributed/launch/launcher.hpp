#pragma once

#include <sys/types.h>

#include <functional>

#include "distributed/launch/rank_info.hpp"

namespace headrace {

/// Replaces `fork` in this file's functions, for a process whose runtime restarts its threads in a child.
void set_fork_function(pid_t (*fork_function)());

// The following functions fork, so the caller must not have started another thread or initialized CUDA.

/// Runs `rank_main` in `world_size` child processes that rendezvous on loopback, and forwards stop signals to
/// them. When the first rank exits, the others are killed, so ranks must synchronize before they exit. No
/// rank outlives the caller. Returns the first exit status, or throws Error if a signal killed a rank.
int launch_ranks(int world_size, const std::function<int(const RankInfo&)>& rank_main);

/// Runs `function` in a child process, and returns its result or rethrows its error. The calling process
/// therefore remains safe to fork.
int run_in_child_process(const std::function<int()>& function);

}  // namespace headrace
