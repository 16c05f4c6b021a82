#pragma once

#include <unistd.h>

#include "data/loader/prefetch_queue.hpp"

namespace headrace {

/// Computes batches of samples that the caller chooses, on worker threads, in the order of submission. It
/// decodes as Pillow does (see `DecodeMode`). A forked child process may destroy it, but cannot use it.
class OnDemandLoader {
 public:
  /// A submitted batch, which must not outlive its loader. Destroying it cancels the work.
  class PendingBatch {
   public:
    PendingBatch(OnDemandLoader& loader, PrefetchQueue::EntryPtr entry)
        : loader_(loader), entry_(std::move(entry)) {}
    PendingBatch(const PendingBatch&) = delete;
    PendingBatch& operator=(const PendingBatch&) = delete;
    ~PendingBatch();

    /// Returns the batch, or nullopt after `timeout`. It throws the error of a failed sample. Do not call it
    /// again after it has returned a batch or thrown.
    std::optional<Batch> try_get_batch(std::chrono::milliseconds timeout);

   private:
    OnDemandLoader& loader_;
    PrefetchQueue::EntryPtr entry_;
  };

  /// Of `options.sampler`, it uses only the seed and the world size. `options.prefetch_depth` should be the
  /// number of pending batches. Throws InputError, also for text lines and transforms that combine samples.
  OnDemandLoader(SourcePtr source, std::vector<TransformList> views, LoaderOptions options);
  OnDemandLoader(const OnDemandLoader&) = delete;
  OnDemandLoader& operator=(const OnDemandLoader&) = delete;
  ~OnDemandLoader();

  /// Starts a batch of the samples at `indices`. Their augmentation depends on the seed, the non-negative
  /// `key` and their position in the batch.
  std::unique_ptr<PendingBatch> submit_batch(std::vector<int64_t> indices, int64_t key);

 private:
  bool is_inherited() const { return getpid() != process_id_; }

  const pid_t process_id_ = getpid();
  LoaderContext context_;
  std::unique_ptr<PrefetchQueue> queue_;
};

}  // namespace headrace
