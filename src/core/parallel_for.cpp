#include "core/parallel_for.hpp"
#include <algorithm>
#include <atomic>
#include <exception>
#include <system_error>
#include <thread>
#include <vector>

namespace headrace {

void parallel_for(int64_t count, int thread_count,
                  const std::function<void(int worker_index, int64_t index)>& body) {
  std::atomic<int64_t> next_index = 0;
  std::atomic<bool> has_failed = false;
  std::exception_ptr first_exception;
  const auto run_worker = [&](int worker_index) {
    try {
      for (int64_t index = next_index++; index < count && !has_failed; index = next_index++)
        body(worker_index, index);
    } catch (...) {
      if (!has_failed.exchange(true)) first_exception = std::current_exception();
    }
  };
  std::vector<std::jthread> threads;
  for (int worker_index = 1; worker_index < std::min<int64_t>(thread_count, count); ++worker_index) {
    try {
      threads.emplace_back(run_worker, worker_index);
    } catch (const std::system_error&) {
      break;  // The process is at its thread limit, so the running workers process all indices.
    }
  }
  run_worker(0);
  threads.clear();
  if (first_exception) std::rethrow_exception(first_exception);
}

}  // namespace headrace
