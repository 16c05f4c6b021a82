#include "data/loader/prefetch_queue.hpp"

#include <pthread.h>

#include <csignal>

#include "core/error.hpp"
#include "core/interrupt_scope.hpp"
#include "core/system_resources.hpp"

namespace headrace {
namespace {

// Claiming consecutive slots reduces locking, and lets a Mix stage reuse the previous sample's pixels.
constexpr int64_t max_chunk_size = 32;

// Blocks asynchronous signals on this thread, so that they are delivered to the application's threads.
void block_async_signals() {
  sigset_t signals;
  sigfillset(&signals);
  for (const int signal_number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGPROF})
    sigdelset(&signals, signal_number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

// Small batches need a longer queue to keep all threads busy.
size_t compute_queue_depth(const LoaderContext& context, int thread_count) {
  const int64_t slice_size = std::max<int64_t>(context.sampler.get_batch_slice({}).size, 1);
  return std::max<int64_t>(context.options.prefetch_depth, (2 * thread_count + slice_size - 1) / slice_size);
}

ExecutorOptions make_executor_options(const LoaderContext& context, int thread_count) {
  const LoaderOptions& options = context.options;
  return {.device = options.device,
          .dtype = options.dtype,
          .layout = options.layout,
          .worker_count = thread_count,
          .prefetch_depth = static_cast<int>(compute_queue_depth(context, thread_count)),
          .ignore_index = options.ignore_index,
          .one_hot_class_count = options.one_hot_class_count,
          .dataset_size = context.source->size(),
          .key_count = context.source->size() * context.get_keys_per_sample(),
          .cache_bytes =
              options.cache_bytes == 0 ? options.device_cache_bytes.value_or(0) : options.device_cache_bytes,
          .gpu_decode_fraction = options.gpu_decode_fraction};
}

}  // namespace

PrefetchQueue::PrefetchQueue(const LoaderContext& context, int thread_count)
    : context_(context),
      thread_count_(thread_count),
      executor_(context.options.make_executor(make_executor_options(context, thread_count))),
      queue_depth_(compute_queue_depth(context, thread_count) + executor_->get_finisher_thread_count()) {
  try {
    for (int worker_index = 0; worker_index < thread_count; ++worker_index)
      threads_.emplace_back(&PrefetchQueue::run_worker, this, worker_index);
    for (int i = 0; i < executor_->get_finisher_thread_count(); ++i)
      threads_.emplace_back(&PrefetchQueue::run_finisher, this);
  } catch (...) {
    stop_threads();
    throw;
  }
}

PrefetchQueue::~PrefetchQueue() { stop_threads(); }

void PrefetchQueue::stop_threads() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
    for (const auto& entry : queue_) entry->job->cancel();
  }
  work_ready_.notify_all();
  job_filled_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

// `next_cursor` is used only if the queue is empty. `epoch` is that of the requested batch.
void PrefetchQueue::enqueue_jobs(Cursor next_cursor, int64_t epoch) {
  while (queue_.size() < queue_depth_) {
    const BatchSlice slice =
        context_.sampler.get_batch_slice(queue_.empty() ? next_cursor : queue_.back()->job->slice().next);
    if (slice.start.epoch != epoch && !context_.options.prefetches_next_epoch) return;
    queue_.push_back(std::make_shared<Entry>(std::make_shared<BatchJob>(context_, *executor_, slice)));
    work_ready_.notify_all();
  }
}

std::shared_ptr<BatchJob> PrefetchQueue::wait_for_job(Cursor cursor, std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  for (; !queue_.empty() && queue_.front()->job->slice().start != cursor; queue_.pop_front())
    queue_.front()->job->cancel();
  enqueue_jobs(cursor, cursor.epoch);
  const std::shared_ptr<Entry> entry = queue_.front();
  if (!job_finished_.wait_for(lock, timeout, [&] { return entry->is_finished; })) return nullptr;
  queue_.pop_front();
  enqueue_jobs(entry->job->slice().next, cursor.epoch);
  return entry->job;
}

PrefetchQueue::EntryPtr PrefetchQueue::submit_job(const BatchSlice& slice,
                                                  std::vector<int64_t> sample_indices) {
  auto entry = std::make_shared<Entry>(
      std::make_shared<BatchJob>(context_, *executor_, slice, std::move(sample_indices)));
  const std::lock_guard lock(mutex_);
  queue_.push_back(entry);
  slice.size > 1 ? work_ready_.notify_all() : work_ready_.notify_one();
  return entry;
}

std::shared_ptr<BatchJob> PrefetchQueue::wait_for_entry(const Entry& entry,
                                                        std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  return job_finished_.wait_for(lock, timeout, [&] { return entry.is_finished; }) ? entry.job : nullptr;
}

void PrefetchQueue::remove_entry(const EntryPtr& entry) {
  const std::lock_guard lock(mutex_);
  entry->job->cancel();
  queue_.erase(std::ranges::find(queue_, entry));
}

void PrefetchQueue::run_worker(int worker_index) {
  block_async_signals();
  pthread_setname_np(pthread_self(), "headrace-loader");
  flush_denormals();
  const InterruptScope interrupt_scope([this] {
    if (is_stopping_) fail("the loader was destroyed");
  });
  SamplePlanner planner(context_, executor_.get());
  std::unique_lock lock(mutex_);
  while (!is_stopping_) {
    const auto it = std::ranges::find_if(
        queue_, [](const auto& entry) { return entry->claimed_slot_count < entry->job->get_slot_count(); });
    if (it == queue_.end()) {
      work_ready_.wait(lock);
      continue;
    }
    const std::shared_ptr<Entry> entry = *it;  // NOLINT(performance-unnecessary-copy-initialization)
    BatchJob& job = *entry->job;
    // Chunks get smaller toward the end of a batch, so that all threads finish it at about the same time.
    const int64_t first_slot = entry->claimed_slot_count;
    const int64_t chunk_size =
        std::clamp<int64_t>((job.get_slot_count() - first_slot) / thread_count_, 1, max_chunk_size);
    entry->claimed_slot_count += chunk_size;
    lock.unlock();
    for (int64_t slot = first_slot; slot < first_slot + chunk_size; ++slot)
      job.fill_slot(worker_index, planner, slot);
    lock.lock();
    entry->filled_slot_count += chunk_size;
    if (entry->filled_slot_count < job.get_slot_count()) continue;
    if (executor_->get_finisher_thread_count() == 0) {
      finish_job(*entry, lock);
    } else {
      filled_entries_.push_back(entry);
      job_filled_.notify_one();
    }
  }
}

void PrefetchQueue::run_finisher() {
  block_async_signals();
  pthread_setname_np(pthread_self(), "headrace-device");
  std::unique_lock lock(mutex_);
  for (;;) {
    job_filled_.wait(lock, [&] { return is_stopping_ || !filled_entries_.empty(); });
    if (is_stopping_) return;
    const std::shared_ptr<Entry> entry = std::move(filled_entries_.front());
    filled_entries_.pop_front();
    finish_job(*entry, lock);
  }
}

void PrefetchQueue::finish_job(Entry& entry, std::unique_lock<std::mutex>& lock) {
  lock.unlock();
  entry.job->finish_batch();
  lock.lock();
  if (entry.job->needs_retry()) {
    entry = {
        std::make_shared<BatchJob>(context_, *executor_, entry.job->slice(), entry.job->sample_indices())};
    work_ready_.notify_all();
    return;
  }
  entry.is_finished = true;
  job_finished_.notify_all();
}

}  // namespace headrace
