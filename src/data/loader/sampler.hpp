#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace headrace {

class BlockShuffle;
class PhiloxGenerator;

/// The complete iteration state of a loader. `position` is the number of samples of this epoch that all ranks
/// have consumed in total.
struct Cursor {
  int64_t epoch = 0;
  int64_t position = 0;

  bool operator==(const Cursor&) const = default;
};

/// Selects how batches are distributed across ranks.
enum class ShardingMode {
  split_batch,     ///< Each batch is split into one slice per rank. Used for training.
  batch_per_rank,  ///< In each step, a rank gets a complete batch or none. Used for evaluation.
};

/// The options of a Sampler.
struct SamplerOptions {
  /// The global batch size with `split_batch`, or the per-rank batch size with `batch_per_rank`.
  int64_t batch_size = 1;
  bool shuffle = false;
  bool drop_last = false;
  uint64_t seed = 0;
  int rank = 0;
  int world_size = 1;
  ShardingMode sharding_mode = ShardingMode::split_batch;
  /// One weight per sample, or empty. With weights, each position is sampled independently, with replacement.
  std::vector<double> weights;
  /// The number of positions in an epoch of weighted sampling. 0 selects the number of samples.
  int64_t draw_count = 0;
  /// Whether each batch contains text lines of similar width. The default is true if the order is random.
  std::optional<bool> group_by_width;
};

/// The positions that one step consumes, and this rank's slice of them.
struct BatchSlice {
  Cursor start;
  int64_t global_size = 0;  ///< The number of samples on all ranks.
  int64_t offset = 0;       ///< The start of this rank's slice, relative to `start`.
  int64_t size = 0;         ///< The number of samples in this rank's slice. It may be 0.
  Cursor next;  ///< The next step's start. After an epoch's last step, it is position 0 of the next epoch.
};

/// Maps (epoch, position) to a sample index, and divides an epoch into steps. It is stateless and
/// thread-safe.
class Sampler {
 public:
  /// Throws InputError if the options are invalid or an epoch would have no steps.
  Sampler(int64_t sample_count, SamplerOptions options);

  /// Returns the bucket of each sample in `indices`. It must be thread-safe, and a bucket must depend only on
  /// its sample.
  using BucketFunction = std::function<std::vector<int>(std::span<const int64_t> indices)>;
  /// Enables bucketing, and must be called before any other method. The order is divided into windows of
  /// `window_batch_count` batches. Each window is sorted by bucket, and its batches are shuffled again. The
  /// sort is stable, so batches differ between epochs. The last partial batch of a random order is not
  /// bucketed, because it may be dropped.
  void set_bucket_function(BucketFunction bucket_function);
  bool is_bucketed() const { return bucket_function_ != nullptr; }
  bool is_random() const { return options_.shuffle || !cumulative_weights_.empty(); }
  static constexpr int64_t window_batch_count = 32;

  /// Replaces the global shuffle, and must be called before any other method.
  void set_block_shuffle(std::shared_ptr<const BlockShuffle> shuffle) { block_shuffle_ = std::move(shuffle); }
  const BlockShuffle* block_shuffle() const { return block_shuffle_.get(); }

  int64_t get_sample_index(Cursor cursor) const;
  /// Returns a random position of the epoch, or of the block that contains `cursor` if blocks are shuffled.
  int64_t sample_position(Cursor cursor, PhiloxGenerator generator) const;
  /// Returns the index of the sample that replaces the one at `cursor` after `failure_count` corrupt samples.
  /// With bucketing, it is a neighbor in the sorted window.
  int64_t get_substitute_index(Cursor cursor, int64_t failure_count) const;
  /// Returns the number of positions in an epoch, including those that `drop_last` discards.
  int64_t position_count() const { return position_count_; }
  /// Returns the number of steps from `position` to the end of its epoch. It is the same on all ranks.
  int64_t count_remaining_steps(int64_t position) const;
  int64_t get_steps_per_epoch() const { return count_remaining_steps(0); }
  /// Returns the slice of the step that starts at `cursor`, which may be any position with
  /// `count_remaining_steps(position) > 0`.
  BatchSlice get_batch_slice(Cursor cursor) const;
  const SamplerOptions& options() const { return options_; }

 private:
  struct BucketWindow;

  int64_t get_step_size() const;
  int64_t get_unbucketed_index(Cursor cursor) const;
  /// Returns the window that contains `cursor`, or null if the position is not bucketed. The result is valid
  /// until this thread's next call.
  const BucketWindow* get_window(Cursor cursor) const;

  int64_t sample_count_;
  int64_t position_count_;
  SamplerOptions options_;
  std::vector<double> cumulative_weights_;
  std::shared_ptr<const BlockShuffle> block_shuffle_;
  BucketFunction bucket_function_;
  uint64_t instance_id_ = 0;  ///< Identifies the sampler that computed a thread's cached window.
};

}  // namespace headrace
