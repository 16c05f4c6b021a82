#include "data/loader/shard_prefetcher.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "data/loader/block_shuffle.hpp"

namespace headrace {
namespace {

// If a subset uses a smaller fraction of a shard, its records are requested individually.
constexpr double min_used_fraction = 1.0 / 16;
constexpr int64_t max_sequential_lookahead_count = 4;

std::vector<int32_t> list_block_shards(const BlockShuffle& shuffle, const BatchSlice& slice,
                                       int64_t position_count) {
  std::vector<int32_t> shard_indices;
  // Returns the position after the block.
  const auto add_block = [&](Cursor cursor) {
    const BlockShuffle::Block block = shuffle.find_block(cursor.epoch, cursor.position);
    shard_indices.insert(shard_indices.end(), block.shard_indices.begin(), block.shard_indices.end());
    return block.end_position;
  };
  Cursor cursor = slice.start;
  int block_count = 0;
  for (; cursor.position < slice.start.position + slice.global_size; ++block_count)
    cursor.position = add_block(cursor);
  // A step that spans blocks already holds the next one.
  if (block_count == 1) add_block(cursor.position < position_count ? cursor : Cursor{cursor.epoch + 1, 0});
  return shard_indices;
}

}  // namespace

ShardPrefetcher::ShardPrefetcher(ShardLayout layout, const Sampler& sampler)
    : layout_(std::move(layout)), sample_counts_(layout_.record_counts.size()) {
  for (const int32_t shard_index : layout_.shard_indices) ++sample_counts_[shard_index];
  if (!sampler.options().weights.empty()) {
    fail_input(
        "weighted or balanced sampling reads all shards at once, but the dataset exceeds the cache limit; "
        "raise "
        "HEADRACE_CACHE_GB, or sample without weights");
  }
  const int64_t max_shard_count = layout_.streaming.max_shards_per_block;
  if (sampler.is_random() && (layout_.shards_per_block == 0 || layout_.shards_per_block > max_shard_count)) {
    fail_input(
        "shards_per_block is {}, but the cache limit allows only 1 to {}; raise HEADRACE_CACHE_GB, or change "
        "shards_per_block, which changes the order of the samples",
        layout_.shards_per_block, max_shard_count);
  }
}

std::vector<int32_t> ShardPrefetcher::list_sequential_shards(const BatchSlice& slice) const {
  const auto samples = std::span(layout_.shard_indices).subspan(slice.start.position, slice.global_size);
  std::vector<int32_t> shard_indices;
  std::ranges::unique_copy(samples, std::back_inserter(shard_indices));
  const int64_t lookahead_count =
      std::clamp<int64_t>(layout_.streaming.max_shards_per_block / 2, 1, max_sequential_lookahead_count);
  const int64_t end_index = std::min(samples.back() + 1 + lookahead_count, std::ssize(sample_counts_));
  for (int32_t index = samples.back() + 1; index < end_index; ++index) shard_indices.push_back(index);
  // A subset in a random order would hold the entire dataset.
  return std::ranges::is_sorted(shard_indices) ? shard_indices : std::vector<int32_t>();
}

std::vector<std::shared_ptr<void>> ShardPrefetcher::prefetch_shards(const Sampler& sampler,
                                                                    const BatchSlice& slice) const {
  const BlockShuffle* shuffle = sampler.block_shuffle();
  std::vector<std::shared_ptr<void>> handles;
  for (const int32_t shard_index : shuffle != nullptr
                                       ? list_block_shards(*shuffle, slice, sampler.position_count())
                                       : list_sequential_shards(slice)) {
    if (static_cast<double>(sample_counts_[shard_index]) >
        min_used_fraction * static_cast<double>(layout_.record_counts[shard_index]))
      handles.push_back(layout_.streaming.prefetch_shard(shard_index));
  }
  return handles;
}

}  // namespace headrace
