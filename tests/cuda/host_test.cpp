// These tests need the failure injection and the counters of HostGpu.

#include "cuda/compare_utils.hpp"
#include "cuda/host_gpu.hpp"
#include "image/cuda/batch_pool.hpp"

namespace headrace::testing {

std::shared_ptr<cuda::Gpu> open_test_gpu() { return std::make_shared<HostGpu>(); }

std::string copy_to_host(const Array& array) { return {array.get_data<char>(), array.size_bytes()}; }

namespace {

class HostGpuTest : public ::testing::Test {
 protected:
  TemporaryDirectory directory;
  SourcePtr source = write_large_jpegs(directory, 10);
  std::vector<TransformList> views = parse_test_views("[{name: RandomResizedCrop, size: 16}]");
  std::shared_ptr<HostGpu> gpu = std::make_shared<HostGpu>();
  LoaderOptions options{.sampler = {.batch_size = 5}, .thread_count = 2, .cache_bytes = 0};
};

TEST_F(HostGpuTest, OnlyFilesThatNvjpegRejectsFallBackToCpu) {
  options.gpu_decode_fraction = 1;
  gpu->should_fail = [](ByteSpan file) { return file.size() % 2 == 0; };
  EXPECT_LT(compare_with_cpu(source, views, options, gpu).max_error, 0.5);
  EXPECT_GE(gpu->decoded_count, 2);
}

TEST_F(HostGpuTest, MissingNvjpegFallsBackToCpuUnlessGpuDecodeIsSet) {
  gpu->jpeg_support = {.unavailable_reason = "nvJPEG cannot be loaded"};
  EXPECT_LT(compare_with_cpu(source, views, options, gpu).max_error, 0.5);
  EXPECT_EQ(gpu->decoded_count, 0);
  options.gpu_decode_fraction = 0.5;
  EXPECT_THAT(get_input_error([&] { Loader(source, views, make_gpu_options(options, gpu)).get_batch({}); }),
              HasSubstr("gpu_decode is 0.5, but nvJPEG cannot be loaded"));
  options.gpu_decode_fraction = 1.5;
  EXPECT_THAT(get_input_error([&] { Loader(source, views, options); }), HasSubstr("from 0 to 1"));
}

TEST_F(HostGpuTest, HardwareEnginesAreUsedByDefault) {
  gpu->jpeg_support.engine_count = 7;
  Loader(source, views, make_gpu_options(options, gpu)).get_batch({});
  EXPECT_GT(gpu->decoded_count, 0);
}

TEST_F(HostGpuTest, GpuDecodeSetsFractionOfFilesDecodedOnGpu) {
  options.sampler.batch_size = source->size();
  const auto count_decoded_files = [&](std::optional<double> fraction) {
    const auto test_gpu = std::make_shared<HostGpu>();
    options.gpu_decode_fraction = fraction;
    options.device = {0};
    options.make_executor = [&](const ExecutorOptions& executor_options) {
      return cuda::make_executor(executor_options, test_gpu, {.uses_jpeg_kernels = true});
    };
    Loader(source, views, options).get_batch({});
    return test_gpu->max_jpeg_batch_size.load();
  };
  EXPECT_EQ(count_decoded_files(0), 0);
  EXPECT_THAT(count_decoded_files(0.5), ::testing::AllOf(::testing::Gt(0), ::testing::Lt(10)));
  EXPECT_EQ(count_decoded_files(std::nullopt), 10);
}

TEST_F(HostGpuTest, DeviceMemoryIsBoundedAndFreed) {
  {
    Loader loader(source, views, make_gpu_options(options, gpu));
    for (int step = 0; step < 200; ++step) loader.get_batch({step / 2, step % 2 * 5});
    EXPECT_LT(gpu->allocation_count, 40);
  }
  EXPECT_EQ(gpu->used_bytes, 0);
}

TEST_F(HostGpuTest, LoaderRecoversFromOutOfMemory) {
  Loader loader(source, views, make_gpu_options(options, gpu));
  gpu->capacity_bytes = 20'000;
  EXPECT_THROW(loader.get_batch({}), Error);
  gpu->capacity_bytes = 1 << 30;
  EXPECT_EQ(loader.get_batch({9, 0}).views[0].shape[0], 5);
}

TEST_F(HostGpuTest, DefaultCacheLeavesMemoryForModel) {
  gpu->capacity_bytes = 64 << 20;
  const cuda::Allocation model_memory = gpu->allocate(50 << 20);
  options.cache_bytes = 1;
  Loader loader(source, views, make_gpu_options(options, gpu));
  for (int epoch = 0; epoch < 3; ++epoch) loader.get_batch({epoch, 0});
  EXPECT_EQ(loader.get_cached_bytes(), 0);
}

TEST(BatchPool, ReusesBlockOnlyAfterLastOwnerReleasesIt) {
  cuda::BatchPool pool(std::make_shared<HostGpu>(), {0});
  Array first_array = pool.acquire_array(DType::uint8, {100}, 4);
  const void* address = first_array.data;
  const Array second_array = pool.acquire_array(DType::uint8, {100}, 4);
  EXPECT_NE(second_array.data, address);
  first_array = {};
  EXPECT_EQ(pool.acquire_array(DType::uint8, {100}, 4).data, address);
}

TEST(OpenGpu, UnusableGpuErrorIncludesCause) {
  EXPECT_THAT(get_input_error([] { cuda::open_gpu(999); }),
              ::testing::ContainsRegex("GPU 999 cannot be used: .*(driver|CUDA|indices|device)"));
}

}  // namespace
}  // namespace headrace::testing
