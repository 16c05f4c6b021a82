#pragma once

#include <atomic>
#include <exception>
#include <mutex>

#include "data/loader/sample_planner.hpp"

namespace headrace {

/// The state of one batch in progress. Threads may fill different slots concurrently.
class BatchJob {
 public:
  /// `sample_indices`, unless it is empty, replaces the sampler's choice for each slot.
  BatchJob(const LoaderContext& context, Executor& executor, const BatchSlice& slice,
           std::vector<int64_t> sample_indices = {});

  const BatchSlice& slice() const { return slice_; }
  const std::vector<int64_t>& sample_indices() const { return sample_indices_; }
  /// Returns the number of slots to fill. An empty slice still has one, which determines the image shape.
  int64_t get_slot_count() const { return std::max<int64_t>(slice_.size, 1); }

  /// Plans and writes the sample in `slot`. An exception is stored for `release_batch`. If several slots
  /// fail, the lowest slot's exception is stored, regardless of timing.
  void fill_slot(int worker_index, SamplePlanner& planner, int64_t slot) noexcept;
  /// Completes the batch. Call it once, after all slots are filled.
  void finish_batch() noexcept;
  /// Returns whether a new job must recompute this batch (see `BatchImages::needs_retry`). It is valid after
  /// `finish_batch`.
  bool needs_retry() const { return needs_retry_; }
  /// Makes all later calls of `fill_slot` and `finish_batch` return immediately.
  void cancel() { failed_slot_ = -1; }
  /// Moves the batch out, or rethrows the stored exception. Call it after `finish_batch`.
  Batch release_batch(std::vector<SkippedSample>& skipped_samples);

 private:
  /// Pads a text line to the batch's width, and returns its unpadded width.
  int pad_text_line(PlannedSample& sample);
  BatchWriter& get_writer(const PlannedSample& sample);
  void write_targets(int64_t slot, PlannedSample& sample);
  void record_exception(int64_t slot);

  const LoaderContext& context_;
  Executor& executor_;
  BatchSlice slice_;
  std::vector<int64_t> sample_indices_;
  Batch batch_;
  std::atomic<int64_t> failed_slot_;
  std::shared_ptr<void> prefetch_handle_;
  std::vector<std::shared_ptr<void>> shard_handles_;
  bool needs_retry_ = false;

  std::mutex mutex_;  // Guards the members below.
  std::atomic<bool> has_padded_widths_ = false;
  std::vector<int> padded_widths_;
  std::atomic<bool> has_writer_ = false;
  BatchShape shape_;
  std::unique_ptr<BatchWriter> writer_;
  std::vector<SkippedSample> skipped_samples_;
  std::exception_ptr exception_;
};

}  // namespace headrace
