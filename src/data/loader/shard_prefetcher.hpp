#pragma once

#include "data/loader/sampler.hpp"
#include "data/sources/shard_layout.hpp"

namespace headrace {

/// Downloads the shards of a streamed dataset before a loader reads them. It is thread-safe.
class ShardPrefetcher {
 public:
  /// Throws InputError if the order of `sampler` needs more shards at a time than the cache allows.
  ShardPrefetcher(ShardLayout layout, const Sampler& sampler);

  /// Starts to download the shards of the step `slice`, and of the block after it. They stay in the cache
  /// until the result is destroyed.
  std::vector<std::shared_ptr<void>> prefetch_shards(const Sampler& sampler, const BatchSlice& slice) const;

 private:
  std::vector<int32_t> list_sequential_shards(const BatchSlice& slice) const;

  ShardLayout layout_;
  std::vector<int64_t> sample_counts_;  ///< One for each shard.
};

}  // namespace headrace
