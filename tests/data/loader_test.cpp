#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "data/loader_utils.hpp"

namespace headrace::testing {
namespace {

using ::testing::AllOf;

class LoaderTest : public ::testing::Test {
 protected:
  void expect_deterministic_output(const std::vector<TransformList>& views) {
    options_.cache_bytes = 0;
    const auto expected = collect_two_epochs(source_, views, options_);
    ASSERT_EQ(expected.size(), 2 * sample_count);
    EXPECT_FALSE(expected[0] == expected[sample_count]);
    for (int seed = 0; seed < 12; ++seed) {
      TestRng rng(seed);
      LoaderOptions options = options_;
      options.thread_count = rng.sample_int(1, 5);
      options.prefetch_depth = rng.sample_int(1, 4);
      options.sampler.world_size = seed == 0 ? 9 : rng.sample_int(1, 3);
      options.cache_bytes = std::array<std::optional<int64_t>, 3>{0, 150'000, std::nullopt}[seed % 3];
      EXPECT_TRUE(collect_two_epochs(source_, views, options) == expected) << seed;
    }
  }

  void corrupt_file(int64_t index, const std::function<std::string(const std::string&)>& modify_bytes) const {
    write_file(source_->get_sample_name(index), modify_bytes(read_file(source_->get_sample_name(index))));
  }

  static constexpr int sample_count = 23;
  TemporaryDirectory directory_;
  SourcePtr source_ = write_photos(directory_, sample_count);
  LoaderOptions options_{.sampler = {.batch_size = 7, .shuffle = true}, .thread_count = 1};
};

TEST_F(LoaderTest, OutputIsIndependentOfThreadsRanksPrefetchAndCache) {
  expect_deterministic_output(make_all_stage_views());
}

TEST_F(LoaderTest, ReducedDecodingIsDeterministic) {
  const auto views = parse_test_views("[{name: RandomResizedCrop, size: 10}]");
  const auto full_decode_samples = collect_two_epochs(source_, views, options_);
  options_.use_reduced_decode = true;
  EXPECT_FALSE(collect_two_epochs(source_, views, options_) == full_decode_samples);
  expect_deterministic_output(views);
}

TEST_F(LoaderTest, CorruptSampleReplacementIsDeterministic) {
  corrupt_file(3, [](const std::string& file) { return file.substr(0, file.size() / 2); });
  // These files fail only when a crop includes their last rows.
  for (const int index : {6, 15, 18})
    corrupt_file(index,
                 [](const std::string& file) { return file.substr(0, file.size() * 3 / 4) + "\xff\xd9"; });
  options_.on_error = OnError::skip;
  options_.max_skipped_fraction = 0.2;
  expect_deterministic_output(make_all_stage_views());
}

TEST_F(LoaderTest, ReportsCorruptFileAndRemainsUsable) {
  for (const int index : {8, 12}) corrupt_file(index, [](const std::string&) { return ""; });
  options_ = {.sampler = {.batch_size = 7}, .thread_count = 3};
  Loader loader(source_, make_all_stage_views(), options_);
  for (int epoch = 0; epoch < 3; ++epoch) {
    EXPECT_THAT(get_input_error([&] { loader.get_batch({epoch, 7}); }),
                AllOf(HasSubstr("08.jpg: this file is empty"), HasSubstr("repair or remove")));
    EXPECT_EQ(loader.get_batch({epoch, 14}).indices.get_data<int64_t>()[0], 14);
  }
}

TEST_F(LoaderTest, ListsSkippedFilesAndFailsAboveMaxSkipped) {
  std::filesystem::remove(source_->get_sample_name(2));
  corrupt_file(20, [](const std::string&) { return "<html>"; });
  options_ = {.sampler = {.batch_size = 7}, .on_error = OnError::skip, .max_skipped_fraction = 0.05};
  Loader loader(source_, make_all_stage_views(), options_);
  const Batch batch = loader.get_batch({});
  EXPECT_EQ(batch.substituted_slots, std::vector<int64_t>{2});
  EXPECT_NE(batch.indices.get_data<int64_t>()[2], 2);
  ASSERT_EQ(loader.get_skipped_samples().size(), 1);
  EXPECT_THAT(loader.get_skipped_samples()[0].reason, HasSubstr("02.jpg cannot be read"));
  EXPECT_THAT(get_input_error([&] { loader.get_batch({0, 14}); }), HasSubstr("2 of 23 samples are corrupt"));
}

TEST_F(LoaderTest, RetainedBatchIsUnchangedAndOutlivesLoader) {
  auto loader = std::make_unique<Loader>(source_, make_all_stage_views(), options_);
  const Array retained_images = loader->get_batch({}).views[0];
  const std::string original_bytes(retained_images.get_data<char>(), retained_images.size_bytes());
  std::set<void*> block_addresses;
  for (int epoch = 1; epoch < 40; ++epoch)
    block_addresses.insert(loader->get_batch({epoch, 0}).views[0].data);
  loader.reset();
  EXPECT_TRUE(original_bytes == std::string(retained_images.get_data<char>(), retained_images.size_bytes()));
  EXPECT_LT(block_addresses.size(), 15);
}

TEST_F(LoaderTest, CacheRespectsBudgetAndAvoidsFileReads) {
  options_.cache_bytes = 100'000;
  options_.sampler.batch_size = sample_count;
  Loader small_cache_loader(source_, make_all_stage_views(), options_);
  small_cache_loader.get_batch({});
  EXPECT_THAT(small_cache_loader.get_cached_bytes(), AllOf(::testing::Gt(80'000), ::testing::Le(100'000)));
  options_.cache_bytes = {};
  Loader large_cache_loader(source_, make_all_stage_views(), options_);
  large_cache_loader.get_batch({});
  std::filesystem::remove_all(directory_ / "0");
  EXPECT_EQ(large_cache_loader.get_batch({9, 0}).slice.size, sample_count);
}

TEST_F(LoaderTest, SupportsConcurrentRequests) {
  options_.thread_count = 2;
  Loader loader(source_, make_all_stage_views(), options_);
  const auto request_batches = [&](int64_t epoch) {
    for (int i = 0; i < 10; ++i) EXPECT_EQ(loader.get_batch({epoch, 7}).slice.start, (Cursor{epoch, 7}));
  };
  const std::jthread other_thread(request_batches, 1);
  request_batches(2);
}

#ifndef __SANITIZE_THREAD__  // ThreadSanitizer does not support threads that start after a fork.
TEST_F(LoaderTest, ForkedChildGetsTheSameBatches) {
  options_.cache_bytes = 0;
  Loader loader(source_, make_all_stage_views(), options_);
  const Array parent_images = loader.get_batch({}).views[1];
  // A fork may copy AddressSanitizer's allocator while it is locked, so wait for the threads to become idle.
  std::this_thread::sleep_for(std::chrono::milliseconds(300));
  const pid_t child = fork();
  if (child == 0)
    _exit(std::memcmp(loader.get_batch({}).views[1].data, parent_images.data, parent_images.size_bytes()) == 0
              ? 0
              : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}
#endif

TEST_F(LoaderTest, MixUpBlendsLabelsOfAdjacentSamples) {
  options_.sampler = {.batch_size = sample_count};
  const Batch batch =
      Loader(source_, parse_test_views("[{name: CenterCrop, size: 8}, MixUp]"), options_).get_batch({});
  ASSERT_EQ(batch.targets.labels.shape, (std::vector<int64_t>{sample_count, 3}));
  const auto* labels = batch.targets.labels.get_data<float>();
  EXPECT_GT(labels[2], 0);
  EXPECT_FLOAT_EQ(labels[0] + labels[2], 1);
  EXPECT_FLOAT_EQ(labels[3], 1);
}

TEST_F(LoaderTest, InvalidTransformErrorsIncludeNameAndFix) {
  const auto get_error = [&](std::string_view views) {
    return get_input_error([&] { Loader(source_, parse_test_views(views), options_).get_batch({}); });
  };
  EXPECT_THAT(get_error("[]"), HasSubstr("a fixed output size"));
  EXPECT_THAT(get_error("[{name: RandomCrop, size: 500}]"),
              AllOf(HasSubstr(".jpg: RandomCrop requires 500x500"), HasSubstr("pad_if_needed")));
  EXPECT_THAT(get_error("[{name: Resize, size: [60000, 60000]}]"), HasSubstr("60000x60000 pixels"));
  EXPECT_THAT(get_error("[[], [RandomGreyscale]]"),
              HasSubstr("views[1][0].name is RandomGreyscale; did you mean RandomGrayscale?"));
  EXPECT_THAT(get_error("[{name: RandomApply, transforms: [{name: RandomInvert, p: 1.5}]}]"),
              HasSubstr("views[0].transforms[0].p is 1.5; use a value from 0 to 1"));
  options_.dtype = DType::uint8;
  EXPECT_THAT(get_error("[{name: Normalize, mean: 0, std: 1}]"), HasSubstr("uint8 cannot hold"));
}

TEST(Transforms, EveryTransformAndOptionHasHelp) {
  for (const TransformSchema& schema : get_transform_schemas()) {
    EXPECT_FALSE(schema.help.empty());
    for (const OptionSchema& option_schema : schema.option_schemas)
      EXPECT_FALSE(option_schema.help.empty()) << schema.name << "." << option_schema.key;
  }
}

}  // namespace
}  // namespace headrace::testing
