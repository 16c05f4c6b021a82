#pragma once

#include <deque>

#include "data/external/collated_dataset.hpp"
#include "data/sources/source.hpp"

namespace headrace {

/// Prefetches the batches of a source that has a CollatedDataset. The constructor's arguments must outlive
/// it.
class CollatedQueue {
 public:
  /// Throws InputError if a rank's slice could be empty.
  CollatedQueue(const Source& source, const Sampler& sampler, const LoaderOptions& options);

  /// Waits for the batch at `cursor`. The workers restart unless it follows the previous batch.
  Batch get_batch(Cursor cursor);

 private:
  struct PendingBatch {
    BatchSlice slice;
    Array indices;
  };

  void request_batch(Cursor cursor);
  void request_following_batches(Cursor cursor);

  const Source& source_;
  const Sampler& sampler_;
  const LoaderOptions& options_;
  std::unique_ptr<BatchWorkers> workers_;
  std::deque<PendingBatch> pending_batches_;
};

}  // namespace headrace
