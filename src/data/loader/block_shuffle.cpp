#include "data/loader/block_shuffle.hpp"

#include <algorithm>
#include <atomic>

#include "core/random.hpp"

namespace headrace {
namespace {

// The substreams of RngStream::shuffle. The sampler uses 0 and 1.
constexpr uint64_t shard_substream = 2;
constexpr uint64_t sample_substream = 3;

std::atomic<uint64_t> instance_count = 0;

}  // namespace

struct BlockShuffle::EpochOrder {
  /// Returns the index in `shard_indices` of the shard that would contain `position` without the permutation
  /// within its block.
  int64_t find_slot(int64_t position) const {
    return std::ranges::upper_bound(first_positions, position) - first_positions.begin() - 1;
  }

  uint64_t instance_id = 0;
  int64_t epoch = 0;
  std::vector<int32_t> shard_indices;
  std::vector<int64_t> first_positions;  ///< One for each shard, and then the sample count.
};

BlockShuffle::BlockShuffle(const ShardLayout& layout, uint64_t seed)
    : seed_(seed), instance_id_(++instance_count), samples_by_shard_(layout.record_counts.size()) {
  for (int64_t index = 0; index < std::ssize(layout.shard_indices); ++index)
    samples_by_shard_[layout.shard_indices[index]].push_back(index);
  for (int32_t shard_index = 0; shard_index < std::ssize(samples_by_shard_); ++shard_index) {
    if (!samples_by_shard_[shard_index].empty()) nonempty_shard_indices_.push_back(shard_index);
  }
  block_count_ = (std::ssize(nonempty_shard_indices_) - 1) / layout.shards_per_block + 1;
}

const BlockShuffle::EpochOrder& BlockShuffle::get_epoch_order(int64_t epoch) const {
  // Prefetching alternates between two epochs at the end of the first.
  thread_local std::array<EpochOrder, 2> orders;
  EpochOrder& order = orders.at(epoch % 2);
  if (order.instance_id == instance_id_ && order.epoch == epoch) return order;
  order = {.instance_id = instance_id_, .epoch = epoch, .first_positions = {0}};
  const int64_t shard_count = std::ssize(nonempty_shard_indices_);
  const Permutation permutation(shard_count,
                                PhiloxGenerator(seed_, RngStream::shuffle, epoch, 0, shard_substream));
  for (int64_t slot = 0; slot < shard_count; ++slot) {
    const int32_t shard_index = order.shard_indices.emplace_back(nonempty_shard_indices_[permutation(slot)]);
    order.first_positions.push_back(order.first_positions.back() +
                                    std::ssize(samples_by_shard_[shard_index]));
  }
  return order;
}

BlockShuffle::Block BlockShuffle::find_block(int64_t epoch, int64_t position) const {
  const EpochOrder& order = get_epoch_order(epoch);
  const int64_t shard_count = std::ssize(order.shard_indices);
  // The blocks' shard counts differ by at most one.
  const int64_t index = order.find_slot(position) * block_count_ / shard_count;
  const auto get_first_slot = [&](int64_t block_index) {
    return (block_index * shard_count + block_count_ - 1) / block_count_;
  };
  const int64_t first_slot = get_first_slot(index);
  const int64_t end_slot = get_first_slot(index + 1);
  return {index, order.first_positions[first_slot], order.first_positions[end_slot],
          std::span(order.shard_indices).subspan(first_slot, end_slot - first_slot)};
}

int64_t BlockShuffle::get_sample_index(int64_t epoch, int64_t position) const {
  const Block block = find_block(epoch, position);
  const Permutation permutation(
      block.end_position - block.first_position,
      PhiloxGenerator(seed_, RngStream::shuffle, epoch, block.index, sample_substream));
  const int64_t permuted_position = block.first_position + permutation(position - block.first_position);
  const EpochOrder& order = get_epoch_order(epoch);
  const int64_t slot = order.find_slot(permuted_position);
  return samples_by_shard_[order.shard_indices[slot]][permuted_position - order.first_positions[slot]];
}

}  // namespace headrace
