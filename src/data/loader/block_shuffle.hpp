#pragma once

#include <span>

#include "data/sources/shard_layout.hpp"

namespace headrace {

/// An order that reads few shards at a time. Each epoch permutes the shards, divides them into blocks, and
/// permutes the samples within each block. It is stateless and thread-safe.
class BlockShuffle {
 public:
  /// `layout.shards_per_block` must be positive.
  BlockShuffle(const ShardLayout& layout, uint64_t seed);

  struct Block {
    int64_t index = 0;
    int64_t first_position = 0;
    int64_t end_position = 0;
    std::span<const int32_t> shard_indices;  ///< Valid until this thread's next call.
  };
  /// Returns the block that contains `position`.
  Block find_block(int64_t epoch, int64_t position) const;
  int64_t get_sample_index(int64_t epoch, int64_t position) const;

 private:
  struct EpochOrder;
  const EpochOrder& get_epoch_order(int64_t epoch) const;

  uint64_t seed_;
  uint64_t instance_id_;  ///< Identifies the object that computed a thread's cached order.
  std::vector<std::vector<int64_t>> samples_by_shard_;
  std::vector<int32_t> nonempty_shard_indices_;
  int64_t block_count_;
};

}  // namespace headrace
