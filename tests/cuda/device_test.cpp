// These tests need a real GPU.

#include <cuda_runtime_api.h>
#include <sys/wait.h>

#include "cuda/compare_utils.hpp"

namespace headrace::testing {

std::shared_ptr<cuda::Gpu> open_test_gpu() { return cuda::open_gpu(0); }

std::string copy_to_host(const Array& array) {
  std::string bytes(array.size_bytes(), '\0');
  EXPECT_EQ(cudaMemcpy(bytes.data(), array.data, bytes.size(), cudaMemcpyDeviceToHost), cudaSuccess);
  return bytes;
}

namespace {

TEST(CudaDevice, NvjpegDecodesBaselineJpeg) {
  const auto gpu = open_test_gpu();
  ASSERT_EQ(gpu->get_jpeg_support().unavailable_reason, "");
  for (const Size luma_blocks : {Size{0, 0}, Size{1, 1}, Size{2, 1}, Size{1, 2}, Size{2, 2}}) {
    const TestImage image = make_smooth_image(1, luma_blocks.width == 0 ? 1 : 3);
    const std::string file = encode_test_jpeg(
        image, {.luma_blocks = {std::max(luma_blocks.width, 1), std::max(luma_blocks.height, 1)}});
    ASSERT_TRUE(gpu->can_decode(as_bytes(file)));
    const int64_t stride = 3 * image.size.width;
    const cuda::Allocation memory = gpu->allocate(stride * image.size.height);
    const auto stream = gpu->create_stream();
    ASSERT_TRUE(stream->decode_with_nvjpeg(
        std::array{cuda::JpegTask{as_bytes(file), memory.get(), static_cast<size_t>(stride)}}));
    stream->synchronize();
    const std::vector<float> intensities =
        get_intensities({memory.get(), DType::uint8, {image.size.height, stride}, {0}});

    Decoder decoder;
    const ImageView expected = decoder.decode(Rect::from_size(decoder.open({.file = as_bytes(file)})));
    double error_sum = 0;
    for (int i = 0; i < std::ssize(intensities); ++i) {
      const uint8_t intensity = expected.at(i % stride / 3, i / stride)[i % expected.channel_count];
      error_sum += std::abs(intensities[i] - intensity);
    }
    EXPECT_LT(error_sum / static_cast<double>(intensities.size()), 1);
  }
}

TEST(CudaDevice, ForkedChildGetsErrorAndParentContinues) {
  const TemporaryDirectory directory;
  Loader loader(write_photos(directory, 4), make_all_stage_views(),
                {.sampler = {.batch_size = 2}, .thread_count = 1, .device = {0}});
  Batch batch = loader.get_batch({});
  const pid_t child = fork();
  if (child == 0) {
    batch = {};
    _exit(get_input_error([&] { loader.get_batch({}); }).find("forked after CUDA") != std::string::npos ? 0
                                                                                                        : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(get_bytes(loader.get_batch({}).views[0]) == get_bytes(batch.views[0]));
}

TEST(CudaDevice, RejectsOutOfRangeIndex) {
  EXPECT_THAT(get_input_error([] { cuda::open_gpu(999); }), HasSubstr("the valid GPU indices are 0 to"));
}

}  // namespace
}  // namespace headrace::testing
