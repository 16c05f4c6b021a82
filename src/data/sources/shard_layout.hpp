#pragma once

#include <functional>

#include "data/sources/source.hpp"

namespace headrace {

/// The access to shards that do not all fit in the cache directory.
struct ShardStreaming {
  /// Starts to download a shard, which stays in the cache until the result is destroyed. It is empty if the
  /// shards are local.
  std::function<std::shared_ptr<void>(int64_t shard_index)> prefetch_shard;
  int64_t max_shards_per_block = 0;  ///< The largest block that the cache limit allows.
};

/// The assignment of a source's samples to shards.
struct ShardLayout {
  std::vector<int32_t> shard_indices;  ///< One for each sample.
  std::vector<int64_t> record_counts;  ///< One for each shard. A subset may use fewer records.
  int64_t shards_per_block = 0;        ///< 0 if the samples are shuffled globally.
  ShardStreaming streaming;
};

/// An optional base class for a Source whose samples may be in shards.
class Shardable {
 public:
  virtual ~Shardable() = default;
  virtual std::optional<ShardLayout> get_shard_layout() const = 0;
};

inline std::optional<ShardLayout> find_shard_layout(const Source& source) {
  const auto* shardable = dynamic_cast<const Shardable*>(&source);
  return shardable != nullptr ? shardable->get_shard_layout() : std::nullopt;
}

}  // namespace headrace
