#include "cuda/compare_utils.hpp"
#include "data/box_datasets.hpp"
#include "data/fake_responder.hpp"
#include "data/memory_source.hpp"
#include "data/text_lines.hpp"

namespace headrace::testing {
namespace {

LoaderOptions make_options(int64_t batch_size) {
  return {.sampler = {.batch_size = batch_size, .shuffle = true}, .thread_count = 2, .cache_bytes = 0};
}

SourcePtr make_random_source(int image_count, Size size, int channel_count, bool has_masks) {
  auto bytes = std::make_shared<std::vector<uint8_t>>();
  TestRng rng(channel_count);
  for (int i = 0; i < image_count * (has_masks ? 2 : 1); ++i)
    std::ranges::copy(TestImage::make_random(rng, size, i < image_count ? channel_count : 1).bytes,
                      std::back_inserter(*bytes));
  return make_array_source(
      {.images = bytes->data(),
       .image_count = image_count,
       .size = size,
       .channel_count = channel_count,
       .labels = std::vector<int64_t>(image_count),
       .masks = has_masks ? bytes->data() + image_count * size.get_area() * channel_count : nullptr,
       .owner = bytes});
}

const std::vector<std::string> continuous_transforms{
    "{name: RandomResizedCrop, size: [61, 47]}",
    "{name: RandomResizedCrop, size: 33, interpolation: bicubic}",
    "{name: RandomResizedCrop, size: 40, interpolation: bicubic, antialias: false}",
    "{name: Resize, size: [19, 70], antialias: false}",
    "{name: Resize, size: [50, 21], interpolation: nearest}",
    "{name: RandomCrop, size: 18, padding: 30, padding_mode: reflect}",
    "{name: RandomCrop, size: 25, padding: 9, fill: 77}",
    "RandomHorizontalFlip",
    "RandomVerticalFlip",
    "{name: RandomRotation, degrees: 40, interpolation: bilinear, fill: 30}",
    "{name: ColorJitter, brightness: 0.4, contrast: 0.4, saturation: 0.4, hue: 0.2}",
    "{name: GaussianBlur, kernel_size: [5, 9], sigma: [0.3, 3]}",
    "{name: GaussianBlur, kernel_size: 45, sigma: 9}",
    "{name: RandomAdjustSharpness, sharpness_factor: 1.7, p: 1}",
    "{name: RandomGrayscale, p: 0.5}",
    "RandomInvert",
    "{name: RandomErasing, value: 0.5}",
    "{name: GaussianNoise, mean: 0.02, sigma: 0.05}",
    "{name: RandomPerspective, p: 1, fill: 30}",
    "{name: TimmAugmentOp, op: ShearX, p: 1, magnitude: 3}",
    "RandomPhotometricDistort",
};

TEST(CudaExecutor, ViewsWithExternalTransformMatchCpu) {
  const TemporaryDirectory directory;
  const FakeResponder responder(invert_image);
  const auto views = parse_test_views(fmt::format(
      "[[{0}, {1}], [{0}], [{1}, {0}]]", continuous_transforms.front(), responder.get_transform_yaml()));
  LoaderOptions options = make_options(4);
  options.device_cache_bytes = 1 << 24;
  for (const SourcePtr& source : {write_photos(directory, 6), make_random_source(5, {28, 31}, 3, true)}) {
    const ErrorStats stats = compare_with_cpu(source, views, options);
    EXPECT_LT(stats.mean_error, 0.2);
    EXPECT_EQ(stats.mask_mean_error, 0);
  }
}

TEST(CudaExecutor, ElasticImagesAndMasksMatchCpu) {
  const auto views = parse_test_views(fmt::format(
      "[{}, {{name: RandomApply, transforms: [ElasticTransform]}}]", continuous_transforms.front()));
  const ErrorStats stats = compare_with_cpu(make_random_source(9, {28, 31}, 3, true), views, make_options(4));
  EXPECT_LT(stats.mean_error, 0.2);
  EXPECT_EQ(stats.mask_mean_error, 0);
}

TEST(CudaExecutor, RandomTransformChainsMatchCpu) {
  const TemporaryDirectory directory;
  const std::array sources{write_photos(directory, 6), make_random_source(5, {28, 31}, 1, false)};
  const auto gpu = open_test_gpu();
  for (int seed = 0; seed < 120; ++seed) {
    TestRng rng(seed);
    std::string chain;
    for (int transform_count = rng.sample_int(1, 5); transform_count > 0; --transform_count)
      chain += continuous_transforms[rng.sample_integer(std::ssize(continuous_transforms))] + ", ";
    SCOPED_TRACE(chain);
    const auto views = parse_test_views(fmt::format("[{}{{name: CenterCrop, size: [45, 52]}}]", chain));
    const ErrorStats stats = compare_with_cpu(sources[seed % 3 / 2], views, make_options(4), gpu);
    EXPECT_LT(stats.mean_error, 0.2);
    EXPECT_LT(stats.max_error, 1.5);
  }
}

TEST(CudaExecutor, MultiBandAndHighPrecisionImagesEqualCpu) {
  const auto views = parse_test_views(R"(
    - [{name: RandomResizedCrop, size: [61, 47]}, {name: RandomRotation, degrees: 40, interpolation: bilinear}]
    - [{name: RandomCrop, size: 9}, {name: ColorJitter, contrast: 0.5}, RandomEqualize])");
  TestRng rng(0);
  const std::vector rgb_images(5, make_random_samples(rng, {50, 40}, 3, SampleType::uint16));
  const std::array<SourcePtr, 2> sources{make_mixed_precision_source(7, {.has_mask = true}),
                                         std::make_shared<MemorySource>(rgb_images, 3)};
  for (const DType dtype : {DType::uint8, DType::float16, DType::float32}) {
    for (const Layout layout : {Layout::nchw, Layout::nhwc}) {
      LoaderOptions options = make_options(4);
      options.dtype = dtype;
      options.layout = layout;
      for (const SourcePtr& source : sources) {
        const ErrorStats stats = compare_with_cpu(source, views, options);
        EXPECT_EQ(stats.max_error, 0);
        EXPECT_LT(stats.mask_mean_error, 0.5);
      }
    }
  }
}

// The host needs the pixels of an 8-bit image from the device cache if it is mixed with a 16-bit image.
TEST(CudaExecutor, MixesCachedImagesWithHighPrecisionImages) {
  const SourcePtr source = make_mixed_precision_source(3);
  const auto views = parse_test_views("[{name: RandomResizedCrop, size: 20}, MixUp]");
  LoaderOptions options = make_options(5);
  options.device_cache_bytes = 1 << 24;
  Loader gpu_loader(source, views, make_gpu_options(options));
  Loader cpu_loader(source, views, options);
  ErrorStats stats;
  for (int64_t epoch = 0; epoch < 10; ++epoch)
    stats.accumulate(gpu_loader.get_batch({epoch, 0}).views[0], cpu_loader.get_batch({epoch, 0}).views[0],
                     stats.mean_error);
  EXPECT_GT(gpu_loader.get_cached_bytes(), 0);
  EXPECT_LT(stats.max_error, 0.5);
}

TEST(CudaExecutor, ThresholdAndNoiseTransformsMatchCpuExactly) {
  for (const char* transform :
       {"{name: RandomSolarize, threshold: 0.4}", "{name: RandomPosterize, bits: 3}", "RandomEqualize",
        "RandomAutocontrast", "{name: RandomErasing, value: random, p: 1}", "Grayscale",
        "Grayscale, {name: RandomErasing, value: random}, RGB",
        "RandomEqualize, RandomAutocontrast, RandomEqualize"}) {
    SCOPED_TRACE(transform);
    for (const int channel_count : {1, 3}) {
      const auto views = parse_test_views(fmt::format("[{}]", transform));
      EXPECT_LT(
          compare_with_cpu(make_random_source(6, {70, 45}, channel_count, false), views, make_options(6))
              .max_error,
          0.01);
    }
  }
}

TEST(CudaExecutor, EveryDtypeAndLayoutMatchesCpu) {
  const TemporaryDirectory directory;
  const SourcePtr source = write_photos(directory, 7);
  const auto views =
      parse_test_views(R"([[{name: RandomResizedCrop, size: [50, 43]}, {name: ColorJitter, contrast: 0.5}],
                                  [{name: RandomResizedCrop, size: 9}, Grayscale]])");
  for (const DType dtype : {DType::uint8, DType::float16, DType::bfloat16, DType::float32}) {
    for (const Layout layout : {Layout::nchw, Layout::nhwc}) {
      LoaderOptions options = make_options(3);
      options.dtype = dtype;
      options.layout = layout;
      const ErrorStats stats = compare_with_cpu(source, views, options);
      EXPECT_LT(stats.mean_error, 0.2);
      EXPECT_LE(stats.max_error, 1);
    }
  }
}

TEST(CudaExecutor, NestedMixesAcrossThreadsAndRanksMatchCpu) {
  const TemporaryDirectory directory;
  const auto views = parse_test_views(R"(
    - [{name: RandomResizedCrop, size: 30}, {name: ColorJitter, contrast: 0.5}, MixUp, GaussianBlur, CutMix, {name: Normalize, mean: 0.5, std: 1}]
    - [{name: RandomResizedCrop, size: 12}, CutMix, {name: ColorJitter, contrast: 0.5}])");
  LoaderOptions options = make_options(13);
  options.sampler.world_size = 2;
  options.sampler.rank = 1;
  EXPECT_LT(compare_with_cpu(write_photos(directory, 30), views, options).max_error, 0.5);
}

TEST(CudaExecutor, MosaicAndBoxMixUpMatchCpu) {
  const TemporaryDirectory directory;
  const SourcePtr source = write_box_dataset(directory, 14);
  for (const bool uses_cache : {false, true}) {
    LoaderOptions options = make_options(5);
    if (uses_cache) options.cache_bytes.reset();
    const ErrorStats stats = compare_with_cpu(source, make_mosaic_views(), options);
    EXPECT_LT(stats.mean_error, 0.2);
    EXPECT_LT(stats.max_error, 1.5);
  }
}

TEST(CudaExecutor, TransformedMasksMatchCpu) {
  const SourcePtr source = make_random_source(8, {64, 48}, 3, true);
  const char* transforms =
      R"({name: RandomResizedCrop, size: 40}, RandomHorizontalFlip, {name: ColorJitter, contrast: 0.5},
                         {name: RandomCrop, size: 36, padding: 8}, {name: Resize, size: [50, 45], interpolation: nearest})";
  const ErrorStats exact_stats =
      compare_with_cpu(source, parse_test_views(fmt::format("[{}]", transforms)), make_options(3));
  EXPECT_EQ(exact_stats.mask_mean_error, 0);
  EXPECT_LT(exact_stats.max_error, 0.5);
  // A fused multiply-add can round a tie differently, which changes one label.
  const auto rotated_views = parse_test_views(
      fmt::format("[{}, {{name: RandomRotation, degrees: 30, interpolation: bilinear}}]", transforms));
  EXPECT_LT(compare_with_cpu(source, rotated_views, make_options(3)).mask_mean_error, 0.2);
}

TEST(CudaExecutor, OneHotAndCustomIgnoreIndexMasksMatchCpu) {
  const auto views = parse_test_views("[{name: RandomZoom, scale: [0.5, 0.9]}]");
  for (const int class_count : {0, 255}) {
    LoaderOptions options = make_options(3);
    options.ignore_index = -100;
    options.one_hot_class_count = class_count;
    EXPECT_EQ(compare_with_cpu(make_random_source(4, {20, 16}, 3, true), views, options).mask_mean_error, 0);
  }
}

TEST(CudaExecutor, GridMaskMatchesCpu) {
  const auto views = parse_test_views("[{name: GridMask, p: 1, degrees: 40, fill: [1, 2, 3]}]");
  // A fused multiply-add can change a pixel on the edge of a hole.
  EXPECT_LT(compare_with_cpu(make_random_source(6, {70, 45}, 3, false), views, make_options(3)).mean_error,
            0.2);
}

TEST(CudaExecutor, PaddedTextLinesMatchCpu) {
  const TemporaryDirectory directory;
  EXPECT_LT(
      compare_with_cpu(write_text_lines(directory, 14), make_text_line_views(), make_options(3)).max_error,
      1);
}

TEST(CudaExecutor, GpuDecodedFilesAreOrientedAndMatchCpu) {
  const TemporaryDirectory directory;
  LoaderOptions options = make_options(12);
  options.gpu_decode_fraction = 1;
  const auto views =
      parse_test_views("[[{name: CenterCrop, size: 240}], [{name: RandomResizedCrop, size: 50}, MixUp]]");
  EXPECT_LT(compare_with_cpu(write_large_jpegs(directory, 27), views, options).mean_error, 1);
}

TEST(CudaExecutor, HugeAndReducedImagesMatchCpu) {
  const TemporaryDirectory directory;
  write_large_jpegs(directory, 3);
  TestImage huge_image{{2100, 2000}, 1};
  for (int i = 0; i < huge_image.size.get_area(); ++i)
    huge_image.bytes.push_back(static_cast<uint8_t>(i % 2100 / 9 + i / 2100 / 7));
  directory.write("0/huge.jpg", encode_test_jpeg(huge_image, {.luma_blocks = {1, 1}, .orientation = 6}));
  const auto views = parse_test_views(
      "[[{name: RandomResizedCrop, size: 20}, RandomHorizontalFlip], [{name: Resize, size: [9, 9]}]]");
  LoaderOptions options = make_options(2);
  options.device_cache_bytes = 1 << 24;
  options.gpu_decode_fraction = 0;
  for (const bool use_reduced_decode : {false, true}) {
    options.use_reduced_decode = use_reduced_decode;
    EXPECT_LT(compare_with_cpu(open_source(directory.path()), views, options).max_error, 0.7);
  }
}

TEST(CudaExecutor, OutputIsIndependentOfThreadsRanksAndCaches) {
  const TemporaryDirectory directory;
  const SourcePtr source = write_large_jpegs(directory, 11);
  LoaderOptions options = make_gpu_options(make_options(5));
  options.gpu_decode_fraction = 0.5;
  const auto expected = collect_samples(source, make_all_stage_views(), options, 4);
  options.thread_count = 3;
  options.cache_bytes = std::nullopt;
  EXPECT_TRUE(collect_samples(source, make_all_stage_views(), options, 4) == expected);
  // The last batch has one sample, so two ranks get none.
  options.sampler.world_size = 3;
  options.device_cache_bytes = 0;
  EXPECT_TRUE(collect_samples(source, make_all_stage_views(), options, 4) == expected);
}

TEST(CudaExecutor, DatasetInDeviceCacheIsNotReadAgain) {
  const TemporaryDirectory directory;
  const SourcePtr source = write_large_jpegs(directory, 8);
  const auto views = parse_test_views("[{name: RandomResizedCrop, size: 16}]");
  LoaderOptions options = make_gpu_options(make_options(8));
  options.gpu_decode_fraction = 0.5;
  options.device_cache_bytes = 200'000;
  Loader small_cache_loader(source, views, options);
  const std::string expected = get_bytes(small_cache_loader.get_batch({50, 0}).views[0]);
  EXPECT_LE(small_cache_loader.get_cached_bytes(), 200'000);

  options.device_cache_bytes = 4'000'000;
  Loader loader(source, views, options);
  for (int epoch = 0; epoch < 6; ++epoch) loader.get_batch({epoch, 0});
  EXPECT_GT(loader.get_cached_bytes(), 8 * 170 * 170 * 2);
  std::filesystem::remove_all(directory / "0");
  EXPECT_TRUE(get_bytes(loader.get_batch({50, 0}).views[0]) == expected);
  EXPECT_THROW(small_cache_loader.get_batch({70, 0}), InputError);
}

TEST(CudaExecutor, CorruptFilesFailOrAreSkippedAsOnCpu) {
  const TemporaryDirectory directory;
  write_large_jpegs(directory, 6);
  const std::string valid_file = encode_test_jpeg(make_smooth_image(0));
  directory.write("0/cut.jpg", valid_file.substr(0, valid_file.size() / 2));
  directory.write("0/hole.jpg", valid_file.substr(0, valid_file.size() / 2) + "\xff\xd9");
  const SourcePtr source = open_source(directory.path());
  // The small crop sometimes ends before the missing data.
  const auto views = parse_test_views("[{name: RandomCrop, size: 20}]");
  LoaderOptions options = make_options(1);
  options.gpu_decode_fraction = 1;
  options.device_cache_bytes = 1 << 24;
  Loader gpu_loader(source, views, make_gpu_options(options));
  Loader cpu_loader(source, views, options);
  std::map<std::string, int> message_counts;
  for (int step = 0; step < 80; ++step) {
    const Cursor cursor{step / 8, step % 8};
    const std::string message = get_input_error([&] { gpu_loader.get_batch(cursor); });
    EXPECT_EQ(message, get_input_error([&] { cpu_loader.get_batch(cursor); }));
    ++message_counts[message];
  }
  EXPECT_EQ(message_counts.size(), 3);

  options.sampler.batch_size = 8;
  options.on_error = OnError::skip;
  options.max_skipped_fraction = 0.5;
  EXPECT_LT(compare_with_cpu(source, parse_test_views("[{name: CenterCrop, size: 170}, CutMix]"), options)
                .mean_error,
            1);
}

TEST(CudaExecutor, RetainedBatchesAreUnchangedAndOutliveLoader) {
  const SourcePtr source = make_random_source(40, {16, 16}, 3, false);
  std::vector<std::pair<Array, std::string>> retained_batches;
  {
    Loader loader(source, parse_test_views("[RandomHorizontalFlip]"), make_gpu_options(make_options(2)));
    for (int position = 0; position < 40; position += 2) {
      const Array images = loader.get_batch({0, position}).views[0];
      if (position % 6 == 0) retained_batches.emplace_back(images, get_bytes(images));
    }
  }
  for (const auto& [images, bytes] : retained_batches) EXPECT_TRUE(get_bytes(images) == bytes);
}

}  // namespace
}  // namespace headrace::testing
