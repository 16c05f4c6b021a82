#include "data/loader/block_shuffle.hpp"

#include <gmock/gmock.h>

#include <set>

#include "core/random.hpp"
#include "data/loader/sampler.hpp"

namespace headrace {
namespace {

ShardLayout make_random_layout(PhiloxGenerator& generator) {
  ShardLayout layout{.record_counts = std::vector<int64_t>(1 + generator.sample_integer(20)),
                     .shards_per_block = 1 + generator.sample_integer(6)};
  layout.shard_indices.resize(1 + generator.sample_integer(200));
  for (int32_t& shard_index : layout.shard_indices)
    shard_index = static_cast<int32_t>(generator.sample_integer(std::ssize(layout.record_counts)));
  return layout;
}

TEST(BlockShuffle, VisitsEachSampleOnceAndEachShardInOneBlock) {
  PhiloxGenerator generator(0, RngStream::model);
  for (int trial = 0; trial < 200; ++trial) {
    const ShardLayout layout = make_random_layout(generator);
    const BlockShuffle shuffle(layout, trial);
    std::set<int64_t> indices;
    std::map<int32_t, int64_t> block_by_shard;
    for (Cursor cursor{trial % 3, 0}; cursor.position < std::ssize(layout.shard_indices); ++cursor.position) {
      const int64_t index = shuffle.get_sample_index(cursor.epoch, cursor.position);
      ASSERT_TRUE(indices.insert(index).second);
      const BlockShuffle::Block block = shuffle.find_block(cursor.epoch, cursor.position);
      const int32_t shard_index = layout.shard_indices.at(index);
      ASSERT_LE(std::ssize(block.shard_indices), layout.shards_per_block);
      ASSERT_EQ(std::ranges::count(block.shard_indices, shard_index), 1);
      ASSERT_EQ(block_by_shard.try_emplace(shard_index, block.index).first->second, block.index);
    }
  }
}

TEST(BlockShuffle, DependsOnlyOnTheSeedAndTheCursor) {
  ShardLayout layout{.record_counts = std::vector<int64_t>(10), .shards_per_block = 3};
  for (int32_t index = 0; index < 100; ++index) layout.shard_indices.push_back(index / 10);
  const auto list_indices = [&](uint64_t seed, int64_t epoch) {
    const BlockShuffle shuffle(layout, seed);
    std::vector<int64_t> indices;
    for (Cursor cursor{epoch, 0}; cursor.position < 100; ++cursor.position) {
      shuffle.get_sample_index(epoch + cursor.position % 3, 0);
      indices.push_back(shuffle.get_sample_index(cursor.epoch, cursor.position));
    }
    return indices;
  };
  const std::vector<int64_t> indices = list_indices(1, 4);
  EXPECT_NE(list_indices(2, 4), indices);
  EXPECT_NE(list_indices(1, 6), indices);
  EXPECT_EQ(list_indices(1, 4), indices);
}

}  // namespace
}  // namespace headrace
