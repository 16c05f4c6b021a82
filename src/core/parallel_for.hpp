#pragma once

#include <cstdint>
#include <functional>

namespace headrace {

/// Calls `body(worker_index, index)` once for each index in [0, count), and returns when all calls have
/// finished. Up to `thread_count` threads claim the indices in increasing order; fewer run if the system
/// cannot start that many. `worker_index` identifies the thread, in [0, thread_count), and worker 0 is the
/// calling thread. After an exception, no further index is claimed, and the first exception is rethrown.
void parallel_for(int64_t count, int thread_count,
                  const std::function<void(int worker_index, int64_t index)>& body);

}  // namespace headrace
