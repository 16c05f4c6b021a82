// These tests compare the JPEG kernels with the CPU decoder, whose output equals libjpeg-turbo's.

#include "cuda/compare_utils.hpp"
#include "image/cuda/stream_context.hpp"

namespace headrace::testing {
namespace {

/// Decodes single files on the test GPU.
class CudaJpeg : public ::testing::Test {
 protected:
  /// Returns `region` of the EXIF-oriented image, or nullopt if the GPU does not decode the file.
  std::optional<TestImage> decode_on_gpu(const std::string& file, Rect region) {
    decoder.open({.file = as_bytes(file)});
    const auto scan = decoder.read_baseline_scan();
    if (!scan) return {};
    cuda::StagingBuffer inputs(pinned_pool);
    cuda::StagingBuffer descriptor(pinned_pool);
    cuda::JpegBatchBuilder batch_builder;
    const Orientation orientation = decoder.orientation();
    const cuda::Bitmap bitmap = batch_builder.add_image(
        cuda::stage_jpeg(inputs, *scan, orientation.to_stored_region(region, scan->geometry.size)),
        orientation);
    context.upload_inputs(inputs);
    const uint8_t* workspace = context.decode_jpegs(batch_builder, descriptor);
    context.synchronize();
    if (context.has_jpeg_failed(0)) return {};

    const std::string bytes = copy_to_host({const_cast<uint8_t*>(workspace),
                                            DType::uint8,
                                            {static_cast<int64_t>(batch_builder.get_workspace_bytes())}});
    TestImage image{region.size(), bitmap.channel_count};
    for (int64_t y = region.y; y < region.get_bottom(); ++y) {
      for (int64_t x = region.x; x < region.get_right(); ++x) {
        const char* pixel = &bytes.at(bitmap.offset + x * bitmap.step_x + y * bitmap.step_y);
        image.bytes.insert(image.bytes.end(), pixel, pixel + bitmap.channel_count);
      }
    }
    return image;
  }

  TestImage decode_on_cpu(const std::string& file, Rect region) {
    decoder.open({.file = as_bytes(file)});
    return TestImage::copy_region(decoder.decode(region), region);
  }

  void expect_equal_pixels(const std::string& file, Rect region) {
    const std::optional<TestImage> actual = decode_on_gpu(file, region);
    ASSERT_TRUE(actual);
    EXPECT_TRUE(actual->bytes == decode_on_cpu(file, region).bytes);
  }

  static JpegEncodeOptions sample_encode_options(TestRng& rng) {
    constexpr std::array<Size, 9> sampling_factors{
        {{1, 1}, {2, 2}, {2, 1}, {1, 2}, {4, 1}, {4, 2}, {1, 4}, {3, 2}, {2, 3}}};
    return {.quality = rng.sample_int(5, 100),
            .luma_blocks = sampling_factors[rng.sample_integer(sampling_factors.size())],
            .restart_interval = rng.sample_integer(3) == 0 ? rng.sample_int(1, 40) : 0,
            .optimized = rng.sample_integer(2) == 0,
            .orientation = rng.sample_int(0, 8)};
  }

  std::shared_ptr<cuda::Gpu> gpu = open_test_gpu();
  cuda::PinnedBlockPool pinned_pool{*gpu, size_t{1} << 20};
  cuda::StreamContext context{*gpu};
  Decoder decoder;
};

TEST_F(CudaJpeg, RandomRegionsOfEverySamplingAndOrientationMatchCpu) {
  TestRng rng(0);
  for (int iteration = 0; iteration < 300; ++iteration) {
    SCOPED_TRACE(iteration);
    const TestImage image = TestImage::make_random(rng, rng.sample_size(iteration % 3 == 0 ? 9 : 150),
                                                   iteration % 7 == 0 ? 1 : 3);
    const std::string file = encode_test_jpeg(image, sample_encode_options(rng));
    const Size size = decoder.open({.file = as_bytes(file)});
    expect_equal_pixels(file, Rect::from_size(size));
    expect_equal_pixels(file, rng.sample_rect(size));
  }
}

TEST_F(CudaJpeg, FilesSpanningSeveralThreadBlocksMatchCpu) {
  TestRng rng(1);
  for (const int restart_interval : {0, 0, 0, 1, 900}) {
    TestImage image = TestImage::make_random(rng, {600, 500}, 3);
    for (uint8_t& value : image.bytes) value ^= rng.sample_integer(32);
    const std::string file = encode_test_jpeg(image, {.quality = 93, .restart_interval = restart_interval});
    ASSERT_GT(8 * file.size(), 2 * cuda::jpeg_chunks_per_group * cuda::jpeg_chunk_bits);
    expect_equal_pixels(file, rng.sample_rect(image.size));
  }
}

TEST_F(CudaJpeg, PaddingAfterTheLastBlockIsIgnored) {
  const TestImage image = make_smooth_image(0);
  for (const std::string& padding :
       {std::string(300, '\0'), std::string(jpeg::max_extraneous_bytes, '\x55')}) {
    std::string file = encode_test_jpeg(image);
    file.insert(file.size() - 2, padding);
    expect_equal_pixels(file, Rect::from_size(image.size));
  }
}

TEST_F(CudaJpeg, ExtraneousBytesThatTheCpuRejectsFailOnTheGpu) {
  const TestImage image = make_smooth_image(0);
  const Rect region = Rect::from_size(image.size);
  for (const char* marker : {"\xff\xd0", "\xff\xd9"}) {
    for (const int byte_count : {jpeg::max_extraneous_bytes + 1, 300}) {
      std::string file = encode_test_jpeg(image, {.restart_interval = 2});
      file.insert(file.rfind(marker), byte_count, '\x55');
      EXPECT_THROW(decode_on_cpu(file, region), InputError);
      EXPECT_FALSE(decode_on_gpu(file, region));
    }
  }
}

TEST_F(CudaJpeg, CorruptFileFailsOrMatchesCpu) {
  TestRng rng(2);
  int failure_count = 0;
  int success_count = 0;
  for (int iteration = 0; iteration < 400; ++iteration) {
    SCOPED_TRACE(iteration);
    std::string file =
        encode_test_jpeg(TestImage::make_random(rng, rng.sample_size(70), 3), sample_encode_options(rng));
    const int file_size = static_cast<int>(file.size());
    // Half of the changes may hit the quantization and Huffman tables.
    const int position =
        rng.sample_int(iteration % 2 == 0 ? 20 : static_cast<int>(file.rfind("\xff\xda")), file_size - 3);
    if (iteration % 5 == 0) {
      file.erase(position, rng.sample_int(1, file_size - 2 - position));
    } else {
      file[position] = static_cast<char>(rng.sample_integer(256));
    }
    Size image_size;
    try {
      image_size = decoder.open({.file = as_bytes(file)});
    } catch (const InputError&) {
      continue;
    }
    const Rect region = rng.sample_rect(image_size);
    const std::optional<TestImage> actual = decode_on_gpu(file, region);
    ++(actual ? success_count : failure_count);
    if (!actual) continue;
    EXPECT_TRUE(actual->bytes == decode_on_cpu(file, region).bytes);
  }
  EXPECT_GT(failure_count, 50);
  EXPECT_GT(success_count, 50);
}

}  // namespace
}  // namespace headrace::testing
