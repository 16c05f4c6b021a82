#include "data/loader_utils.hpp"

namespace headrace::testing {
namespace {

class SeekIndexTest : public ::testing::Test {
 protected:
  SourcePtr write_images(int seed) const {
    for (int i = 0; i < sample_count; ++i) {
      TestRng rng(seed + i);
      directory_.write(fmt::format("class/{}.jpg", i),
                       encode_test_jpeg(TestImage::make_random(rng, image_size, 3),
                                        {.luma_blocks = {1 + i % 2, 1 + i % 2}, .orientation = i}));
    }
    return open_source(directory_.path());
  }

  static std::string get_pixels(Loader& loader, int64_t epoch) {
    const Array view = loader.get_batch({epoch, 0}).views[0];
    return {view.get_data<char>(), view.size_bytes()};
  }

  static constexpr int sample_count = 8;
  static constexpr Size image_size{400, 300};
  TemporaryDirectory directory_;
  SourcePtr source_ = write_images(0);
  std::vector<TransformList> views_ =
      parse_test_views("[[{name: RandomResizedCrop, size: 30, scale: [0.05, 0.5]}]]");
  // The budget is less than one decoded image.
  LoaderOptions options_{
      .sampler = {.batch_size = sample_count}, .thread_count = 2, .cache_bytes = 2 * image_size.get_area()};
  LoaderOptions uncached_options_{.sampler = options_.sampler, .cache_bytes = 0};
};

TEST_F(SeekIndexTest, IndicesAreBuiltOnceAndChangeNoPixel) {
  Loader loader(source_, views_, options_);
  Loader uncached_loader(source_, views_, uncached_options_);
  EXPECT_TRUE(get_pixels(loader, 0) == get_pixels(uncached_loader, 0));
  get_pixels(loader, 3);
  const int64_t cached_bytes = loader.get_cached_bytes();
  EXPECT_GT(cached_bytes, sample_count * 500);
  for (int epoch = 4; epoch < 12; ++epoch)
    EXPECT_TRUE(get_pixels(loader, epoch) == get_pixels(uncached_loader, epoch));
  EXPECT_EQ(loader.get_cached_bytes(), cached_bytes);
}

TEST_F(SeekIndexTest, IndexOfReplacedFileIsNotUsed) {
  Loader loader(source_, views_, options_);
  for (int epoch = 0; epoch < 2; ++epoch) get_pixels(loader, epoch);
  Loader uncached_loader(write_images(100), views_, uncached_options_);
  EXPECT_TRUE(get_pixels(loader, 9) == get_pixels(uncached_loader, 9));
}

}  // namespace
}  // namespace headrace::testing
