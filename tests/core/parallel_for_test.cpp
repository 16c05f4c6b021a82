#include "core/parallel_for.hpp"

#include <gtest/gtest.h>

#include <atomic>
#include <latch>
#include <thread>
#include <vector>

#include "core/error.hpp"

namespace headrace {
namespace {

TEST(ParallelFor, VisitsEachIndexOnce) {
  for (const int count : {0, 1, 3, 1000}) {
    for (const int thread_count : {1, 4}) {
      std::vector<std::atomic<int>> visit_counts(count);
      parallel_for(count, thread_count, [&](int /*worker*/, int64_t index) { ++visit_counts.at(index); });
      for (const std::atomic<int>& visit_count : visit_counts) EXPECT_EQ(visit_count, 1);
    }
  }
}

TEST(ParallelFor, RunsWorkersConcurrentlyWithWorkerZeroOnTheCallingThread) {
  constexpr int thread_count = 3;
  std::latch all_started(thread_count);
  std::vector<std::thread::id> thread_ids(thread_count);
  parallel_for(thread_count, thread_count, [&](int worker, int64_t /*index*/) {
    all_started.arrive_and_wait();
    thread_ids.at(worker) = std::this_thread::get_id();
  });
  EXPECT_EQ(thread_ids[0], std::this_thread::get_id());
  EXPECT_NE(thread_ids[1], thread_ids[0]);
  EXPECT_NE(thread_ids[2], thread_ids[1]);
}

TEST(ParallelFor, RethrowsTheExceptionOfAnotherThreadAndStopsClaimingIndices) {
  // The loop ends only if the exception also stops worker 0.
  const auto throw_in_worker_one = [](int worker, int64_t /*index*/) {
    if (worker == 1) fail_input("worker is 1");
  };
  EXPECT_THROW(parallel_for(INT64_MAX, 2, throw_in_worker_one), InputError);
}

}  // namespace
}  // namespace headrace
