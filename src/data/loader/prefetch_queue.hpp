#pragma once

#include <condition_variable>
#include <thread>

#include "data/loader/batch_job.hpp"

namespace headrace {

/// Owns a loader's worker threads and the FIFO queue of the batch jobs that they process.
class PrefetchQueue {
 public:
  struct Entry {
    std::shared_ptr<BatchJob> job;
    int64_t claimed_slot_count = 0;
    int64_t filled_slot_count = 0;
    bool is_finished = false;
  };
  using EntryPtr = std::shared_ptr<Entry>;

  PrefetchQueue(const LoaderContext& context, int thread_count);
  PrefetchQueue(const PrefetchQueue&) = delete;
  PrefetchQueue& operator=(const PrefetchQueue&) = delete;
  ~PrefetchQueue();

  /// Returns the finished job at `cursor`, or null if `timeout` expires first.
  std::shared_ptr<BatchJob> wait_for_job(Cursor cursor, std::chrono::milliseconds timeout);
  const Executor& executor() const { return *executor_; }

  // The next three functions are an alternative to `wait_for_job`, for a caller that chooses the samples.

  EntryPtr submit_job(const BatchSlice& slice, std::vector<int64_t> sample_indices);
  /// Returns the finished job of `entry`, or null if `timeout` expires first.
  std::shared_ptr<BatchJob> wait_for_entry(const Entry& entry, std::chrono::milliseconds timeout);
  /// Cancels the remaining work of `entry`. Call it once for each submitted job.
  void remove_entry(const EntryPtr& entry);

 private:
  void enqueue_jobs(Cursor next_cursor, int64_t epoch);
  void run_worker(int worker_index);
  void run_finisher();
  void finish_job(Entry& entry, std::unique_lock<std::mutex>& lock);
  void stop_threads();

  const LoaderContext& context_;
  int thread_count_;
  std::unique_ptr<Executor> executor_;
  size_t queue_depth_;

  std::mutex mutex_;
  std::condition_variable work_ready_;
  std::condition_variable job_filled_;
  std::condition_variable job_finished_;
  std::deque<std::shared_ptr<Entry>> queue_;
  std::deque<std::shared_ptr<Entry>> filled_entries_;  // The jobs that wait for a finisher thread.
  std::atomic<bool> is_stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace headrace
