#include <numeric>
#include <set>

#include "data/loader/width_bucketing.hpp"
#include "data/text_lines.hpp"

namespace headrace::testing {
namespace {

std::vector<int> assign_random_buckets(std::span<const int64_t> sample_indices) {
  std::vector<int> buckets;
  for (const int64_t sample_index : sample_indices)
    buckets.push_back(static_cast<int>(mix_bits(sample_index) % 5));
  return buckets;
}

std::vector<int64_t> list_epoch_samples(const Sampler& sampler, int64_t epoch) {
  std::vector<int64_t> sample_indices(sampler.position_count());
  for (int64_t i = 0; i < sampler.position_count(); ++i)
    sample_indices[i] = sampler.get_sample_index({epoch, i});
  return sample_indices;
}

TEST(WidthBuckets, BoundBucketCountAndPadding) {
  std::set<int> buckets;
  for (int width = 1; width <= max_line_width; ++width) {
    const int bucket = *buckets.insert(round_up_to_bucket(width)).first;
    ASSERT_GE(bucket, width);
    ASSERT_LT(bucket - width, std::max(16, width / 4));
  }
  EXPECT_EQ(buckets.size(), 36);
}

TEST(BucketedSampler, PermutesWithinWindowsAndPreservesPartialBatch) {
  for (int seed = 0; seed < 60; ++seed) {
    TestRng rng(seed);
    const int64_t sample_count = rng.sample_int(1, 700);
    SamplerOptions options{.batch_size = rng.sample_int(1, 9), .shuffle = true, .seed = rng.generate_bits()};
    if (seed % 4 == 0) options.weights.assign(sample_count, 1);
    Sampler sampler(sample_count, options);
    const std::vector<int64_t> unbucketed_indices = list_epoch_samples(sampler, seed);
    sampler.set_bucket_function(assign_random_buckets);
    const std::vector<int64_t> bucketed_indices = list_epoch_samples(sampler, seed);

    const int64_t full_batch_end = sample_count - sample_count % options.batch_size;
    ASSERT_TRUE(std::equal(unbucketed_indices.begin() + full_batch_end, unbucketed_indices.end(),
                           bucketed_indices.begin() + full_batch_end));
    const int64_t window_size = Sampler::window_batch_count * options.batch_size;
    for (int64_t window_begin = 0; window_begin < full_batch_end; window_begin += window_size) {
      const int64_t window_end = std::min(window_begin + window_size, full_batch_end);
      ASSERT_TRUE(std::is_permutation(unbucketed_indices.begin() + window_begin,
                                      unbucketed_indices.begin() + window_end,
                                      bucketed_indices.begin() + window_begin));
      int mixed_batch_count = 0;
      for (int64_t batch_begin = window_begin; batch_begin < window_end; batch_begin += options.batch_size) {
        const std::vector<int> buckets =
            assign_random_buckets(std::span(bucketed_indices).subspan(batch_begin, options.batch_size));
        mixed_batch_count += std::ranges::min(buckets) != std::ranges::max(buckets) ? 1 : 0;
      }
      ASSERT_LT(mixed_batch_count, 5);
    }
    for (int iteration = 0; iteration < 20; ++iteration) {
      const int64_t position = rng.sample_integer(sample_count);
      sampler.get_sample_index({seed + iteration % 2, rng.sample_integer(sample_count)});
      ASSERT_EQ(sampler.get_sample_index({seed, position}), bucketed_indices[position]);
    }
  }
}

TEST(BucketedSampler, FormsNewUnsortedBatchesEachEpoch) {
  Sampler sampler(256, {.batch_size = 8, .shuffle = true});
  sampler.set_bucket_function(assign_random_buckets);
  std::set<std::set<int64_t>> batches;
  for (int epoch = 0; epoch < 3; ++epoch) {
    const std::vector<int64_t> sample_indices = list_epoch_samples(sampler, epoch);
    EXPECT_FALSE(std::ranges::is_sorted(assign_random_buckets(sample_indices)));
    for (auto batch_begin = sample_indices.begin(); batch_begin != sample_indices.end(); batch_begin += 8)
      batches.emplace(batch_begin, batch_begin + 8);
  }
  EXPECT_EQ(batches.size(), 96);
}

TEST(TextLineBatches, AreIndependentOfRanksThreadsAndCache) {
  const TemporaryDirectory directory;
  const SourcePtr source = write_text_lines(directory, 75);
  for (const ShardingMode sharding_mode : {ShardingMode::split_batch, ShardingMode::batch_per_rank}) {
    LoaderOptions options{.sampler = {.batch_size = 2, .shuffle = true, .sharding_mode = sharding_mode},
                          .thread_count = 1};
    const std::vector<std::string> expected = collect_two_epochs(source, make_text_line_views(), options);
    options.sampler.world_size = 3;
    options.thread_count = 3;
    options.cache_bytes = 0;
    EXPECT_TRUE(collect_two_epochs(source, make_text_line_views(), options) == expected);
  }
}

TEST(TextLineBatches, PreserveLineWidthsAndUseSmallestBucket) {
  const TemporaryDirectory directory;
  const SourcePtr source = write_text_lines(directory, 40);
  Loader loader(source, make_text_line_views(), {.sampler = {.batch_size = 3, .shuffle = true}});
  for (Cursor cursor; cursor.epoch < 2;) {
    const Batch batch = loader.get_batch(cursor);
    const std::span widths(batch.widths.get_data<int64_t>(), batch.slice.size);
    EXPECT_EQ(batch.views[0].shape[3], round_up_to_bucket(std::ranges::max(widths)));
    EXPECT_EQ(batch.views[1].shape[3], 10);
    for (int64_t i = 0; i < batch.slice.size; ++i) {
      EXPECT_EQ(batch.targets.texts[i], std::to_string(batch.indices.get_data<int64_t>()[i]));
      const Size size = batch.view_transforms[i].original_size;
      const int64_t scaled_width = std::lrint(12.0 * size.width / size.height);
      EXPECT_THAT(widths[i], ::testing::AnyOf(scaled_width, scaled_width + 18));
    }
    cursor = batch.slice.next;
  }
}

TEST(TextLineBatches, ReplaceCorruptLinesIdenticallyOnAllRanks) {
  const TemporaryDirectory directory;
  const SourcePtr source = write_text_lines(directory, 24);
  directory.write("003.png", "no header");
  directory.write("004.png", "");
  directory.write("011.png", read_file(directory / "011.png").substr(0, 60));
  LoaderOptions options{
      .sampler = {.batch_size = 4, .shuffle = true}, .on_error = OnError::skip, .max_skipped_fraction = 1};
  const std::vector<std::string> expected = collect_two_epochs(source, make_text_line_views(), options);
  options.sampler.world_size = 2;
  EXPECT_TRUE(collect_two_epochs(source, make_text_line_views(), options) == expected);
  options.on_error = OnError::raise;
  EXPECT_THAT(get_input_error([&] { collect_two_epochs(source, make_text_line_views(), options); }),
              HasSubstr(".png: "));
}

TEST(TextLineBatches, RejectTooWideLineWithItsFileName) {
  const TemporaryDirectory directory;
  const SourcePtr source = write_text_lines(directory, 3);
  TestRng rng(0);
  directory.write("001.png", encode_test_png(TestImage::make_random(rng, {max_line_width / 32 + 1, 1}, 1)));
  Loader loader(source, parse_test_views("[{name: ResizeHeight, height: 32}]"),
                {.sampler = {.batch_size = 3}});
  EXPECT_THAT(get_input_error([&] { loader.get_batch({}); }), HasSubstr("001.png becomes 16416 pixels wide"));
}

}  // namespace
}  // namespace headrace::testing
