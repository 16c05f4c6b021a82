#include "data/loader/sampler.hpp"

#include "support/images.hpp"

namespace headrace::testing {
namespace {

// The sample indices from a cursor to the end of its epoch, indexed by step and then by rank.
using EpochSlices = std::vector<std::vector<std::vector<int64_t>>>;

EpochSlices collect_slices(int64_t sample_count, SamplerOptions options, Cursor start) {
  EpochSlices slices;
  for (options.rank = 0; options.rank < options.world_size; ++options.rank) {
    const Sampler sampler(sample_count, options);
    slices.resize(sampler.count_remaining_steps(start.position));
    Cursor cursor = start;
    for (auto& rank_slices : slices) {
      EXPECT_EQ(cursor.epoch, start.epoch);
      const BatchSlice batch_slice = sampler.get_batch_slice(cursor);
      auto& slice = rank_slices.emplace_back();
      for (int64_t i = 0; i < batch_slice.size; ++i)
        slice.push_back(sampler.get_sample_index({cursor.epoch, cursor.position + batch_slice.offset + i}));
      cursor = batch_slice.next;
    }
    EXPECT_EQ(cursor, (Cursor{start.epoch + 1, 0}));
  }
  return slices;
}

std::vector<int64_t> flatten_slices(const EpochSlices& slices) {
  std::vector<int64_t> result;
  for (const auto& rank_slices : slices) {
    for (const auto& slice : rank_slices) result.insert(result.end(), slice.begin(), slice.end());
  }
  return result;
}

TEST(Sampler, CoversEpochForAnyBatchSizeWorldSizeAndStart) {
  for (int seed = 0; seed < 1000; ++seed) {
    SCOPED_TRACE(seed);
    TestRng rng(seed);
    const int sample_count = rng.sample_int(1, 150);
    const bool drop_last = rng.sample_bernoulli(0.5);
    const int batch_size = rng.sample_int(1, drop_last ? sample_count : 60);
    const SamplerOptions options{.batch_size = batch_size,
                                 .shuffle = true,
                                 .drop_last = drop_last,
                                 .seed = rng.generate_bits(),
                                 .world_size = rng.sample_int(1, 9)};
    const Cursor start{
        rng.sample_int(0, 1000),
        rng.sample_bernoulli(0.5) ? 0 : rng.sample_int(0, sample_count - (drop_last ? batch_size : 1))};

    const auto single_rank_indices = flatten_slices(
        collect_slices(sample_count, {.shuffle = true, .seed = options.seed}, {start.epoch, 0}));
    ASSERT_EQ(std::set(single_rank_indices.begin(), single_rank_indices.end()).size(), sample_count);
    const EpochSlices slices = collect_slices(sample_count, options, start);
    const int64_t remaining_count = sample_count - start.position;
    ASSERT_EQ(slices.size(),
              drop_last ? remaining_count / batch_size : (remaining_count + batch_size - 1) / batch_size);
    const auto expected_begin = single_rank_indices.begin() + start.position;
    ASSERT_EQ(
        flatten_slices(slices),
        std::vector(expected_begin, expected_begin + (drop_last ? remaining_count / batch_size * batch_size
                                                                : remaining_count)));

    const bool fills_all_ranks =
        batch_size >= options.world_size && remaining_count >= std::ssize(slices) * options.world_size;
    for (const auto& rank_slices : slices) {
      ASSERT_LE(rank_slices.front().size() - rank_slices.back().size(), 1);
      ASSERT_LE(flatten_slices({rank_slices}).size(), batch_size);
      ASSERT_TRUE(!fills_all_ranks || !rank_slices.back().empty());
    }
  }
}

TEST(Sampler, EvaluationBatchesDoNotDependOnWorldSize) {
  const auto collect_batches = [](int sample_count, int batch_size, int world_size) {
    std::vector<std::vector<int64_t>> result;
    for (const auto& rank_slices : collect_slices(sample_count,
                                                  {.batch_size = batch_size,
                                                   .world_size = world_size,
                                                   .sharding_mode = ShardingMode::batch_per_rank},
                                                  {}))
      result.insert(result.end(), rank_slices.begin(), rank_slices.end());
    std::erase_if(result, [](const auto& slice) { return slice.empty(); });
    return result;
  };
  for (int seed = 0; seed < 200; ++seed) {
    TestRng rng(seed);
    const int sample_count = rng.sample_int(1, 100);
    const int batch_size = rng.sample_int(1, 30);
    ASSERT_EQ(collect_batches(sample_count, batch_size, rng.sample_int(2, 9)),
              collect_batches(sample_count, batch_size, 1))
        << seed;
  }
}

TEST(Sampler, ShuffleDependsOnSeedAndEpoch) {
  const auto list_shuffled_indices = [](uint64_t seed, int64_t epoch) {
    return flatten_slices(collect_slices(50, {.shuffle = true, .seed = seed}, {epoch, 0}));
  };
  EXPECT_EQ((std::set{list_shuffled_indices(0, 0), list_shuffled_indices(0, 1), list_shuffled_indices(1, 0),
                      list_shuffled_indices(1, 1)})
                .size(),
            4);
}

TEST(Sampler, WeightsSetSamplingFrequency) {
  const auto sampled_indices =
      flatten_slices(collect_slices(4, {.batch_size = 100, .weights = {0, 1, 3, 0}, .draw_count = 8000}, {}));
  EXPECT_NEAR(std::ranges::count(sampled_indices, 1), 2000, 120);
  EXPECT_EQ(std::ranges::count(sampled_indices, 1) + std::ranges::count(sampled_indices, 2), 8000);
}

TEST(Sampler, RejectsEmptyEpochAndInvalidWeights) {
  EXPECT_THAT(get_input_error([] { Sampler(5, {.batch_size = 8, .drop_last = true}); }),
              HasSubstr("5 samples do not fill one global batch of 8"));
  EXPECT_THAT(get_input_error([] { Sampler(2, {.weights = {1, NAN}}); }), HasSubstr("finite weights"));
}

}  // namespace
}  // namespace headrace::testing
