#include "data/loader_utils.hpp"
#include "data/memory_source.hpp"

namespace headrace::testing {
namespace {

// The input of a Mix stage is cached, so its pixels must not depend on the precision of the other image.
TEST(HighPrecisionLoader, MixedSampleTypesGiveTheSameBytesForAnyThreadAndRankCount) {
  const auto views = parse_test_views(R"(
    [{name: RandomResizedCrop, size: 20}, {name: RandomRotation, degrees: 30, interpolation: bilinear},
     {name: RandomPosterize, bits: 5}, MixUp, {name: RandomRotation, degrees: 30, interpolation: bilinear}])");
  for (const int channel_count : {3, 6}) {
    const SourcePtr source = make_mixed_precision_source(channel_count);
    LoaderOptions options{.sampler = {.batch_size = 9, .shuffle = true}, .thread_count = 1};
    const std::vector<std::string> expected = collect_two_epochs(source, views, options);
    options.thread_count = 2;
    options.sampler.world_size = 9;
    EXPECT_TRUE(collect_two_epochs(source, views, options) == expected);
  }
}

TEST(HighPrecisionLoader, ReplicatesGrayOnlyToThreeChannels) {
  const auto get_batch = [](int image_channel_count, int dataset_channel_count) {
    TestRng rng(0);
    const std::vector images{make_random_samples(rng, {4, 4}, image_channel_count, SampleType::uint16)};
    const auto source = std::make_shared<MemorySource>(images, dataset_channel_count);
    return Loader(source, parse_test_views("[]"), {.sampler = {.batch_size = 1}}).get_batch({});
  };
  const Array gray_batch = get_batch(1, 3).views[0];
  const float* values = gray_batch.get_data<float>();
  EXPECT_TRUE(std::equal(values, values + 32, values + 16));
  EXPECT_THAT(get_input_error([&] { get_batch(1, 6); }),
              HasSubstr("image 0: this image has 1 channel, but the dataset has 6"));
  EXPECT_THAT(get_input_error([&] { get_batch(2, 3); }), HasSubstr("has 2 channels, but the dataset has 3"));
  EXPECT_THAT(get_input_error([&] { get_batch(4, 3); }), HasSubstr("set channels to 3"));
}

}  // namespace
}  // namespace headrace::testing
