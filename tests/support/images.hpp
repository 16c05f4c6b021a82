#pragma once

#include <hwy/targets.h>
#include <spng.h>

#include <cmath>
#include <cstdio>
#include <vector>
// jpeglib.h needs <cstdio> first.
#include <jpeglib.h>

#include "core/random.hpp"
#include "image/pixels.hpp"
#include "support/helpers.hpp"

namespace headrace::testing {

/// A seeded random generator for test inputs.
struct TestRng : PhiloxGenerator {
  explicit TestRng(uint64_t seed) : PhiloxGenerator(seed, RngStream::model) {}

  /// Returns a uniform integer in [`low`, `high`], inclusive.
  int sample_int(int low, int high) { return low + static_cast<int>(sample_integer(high - low + 1)); }
  Size sample_size(int max_size) { return {sample_int(1, max_size), sample_int(1, max_size)}; }
  Rect sample_rect(Size size) {
    const int x = sample_int(0, size.width - 1);
    const int y = sample_int(0, size.height - 1);
    return {x, y, sample_int(1, size.width - x), sample_int(1, size.height - y)};
  }
};

struct TestImage {
  Size size;
  int channel_count = 3;
  std::vector<uint8_t> bytes;
  SampleType sample_type = SampleType::uint8;

  ImageView get_view() const {
    return {bytes.data(), static_cast<ptrdiff_t>(size.width) * channel_count * get_sample_bytes(sample_type),
            channel_count, Rect::from_size(size), sample_type};
  }

  /// Returns an image of sine waves with noise of a random amplitude.
  static TestImage make_random(TestRng& rng, Size size, int channel_count) {
    TestImage image{size, channel_count};
    const double noise_amplitude = std::pow(rng.sample_uniform(), 2) * 200;
    const double frequency = rng.sample_uniform(0, 0.3);
    for (int y = 0; y < size.height; ++y) {
      for (int i = 0; i < size.width * channel_count; ++i) {
        const int x = i / channel_count;
        const double value = 128 + 100 * std::sin(frequency * (x + y * (i % channel_count + 0.5))) +
                             rng.sample_uniform(-noise_amplitude, noise_amplitude);
        image.bytes.push_back(static_cast<uint8_t>(std::clamp(value, 0.0, 255.0)));
      }
    }
    return image;
  }

  static TestImage copy_region(const ImageView& pixels, Rect region) {
    TestImage image{region.size(), pixels.channel_count, {}, pixels.sample_type};
    for (int y = region.y; y < region.get_bottom(); ++y)
      image.bytes.insert(image.bytes.end(), pixels.at(region.x, y), pixels.at(region.get_right(), y));
    return image;
  }
};

struct JpegEncodeOptions {
  int quality = 90;
  Size luma_blocks{2, 2};
  int restart_interval = 0;
  bool optimized = false;
  bool progressive = false;
  int orientation = 0;
};

inline std::string encode_test_jpeg(const TestImage& image, const JpegEncodeOptions& options = {}) {
  jpeg_compress_struct info{};
  jpeg_error_mgr error_manager{};
  info.err = jpeg_std_error(&error_manager);
  jpeg_create_compress(&info);
  unsigned char* bytes = nullptr;
  unsigned long byte_count = 0;
  jpeg_mem_dest(&info, &bytes, &byte_count);
  info.image_width = image.size.width;
  info.image_height = image.size.height;
  info.input_components = image.channel_count;
  info.in_color_space = image.channel_count == 1 ? JCS_GRAYSCALE : JCS_RGB;
  jpeg_set_defaults(&info);
  jpeg_set_quality(&info, options.quality, TRUE);
  info.comp_info[0].h_samp_factor = options.luma_blocks.width;
  info.comp_info[0].v_samp_factor = options.luma_blocks.height;
  info.restart_interval = options.restart_interval;
  info.optimize_coding = static_cast<boolean>(options.optimized);
  if (options.progressive) jpeg_simple_progression(&info);
  jpeg_start_compress(&info, TRUE);
  if (options.orientation != 0) {
    const uint8_t exif[] = {'E', 'x',  'i', 'f', 0,
                            0,   'I',  'I', 42,  0,
                            8,   0,    0,   0,   1,
                            0,   0x12, 1,   3,   0,
                            1,   0,    0,   0,   static_cast<uint8_t>(options.orientation),
                            0,   0,    0,   0,   0,
                            0,   0};
    jpeg_write_marker(&info, JPEG_APP0 + 1, exif, sizeof exif);
  }
  for (int y = 0; y < image.size.height; ++y) {
    auto* row = const_cast<uint8_t*>(image.get_view().at(0, y));
    jpeg_write_scanlines(&info, &row, 1);
  }
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  std::string file(as_text({bytes, byte_count}));
  std::free(bytes);
  return file;
}

inline std::string encode_test_png(const TestImage& image, bool interlaced = false,
                                   int filters = SPNG_FILTER_CHOICE_ALL) {
  const std::unique_ptr<spng_ctx, decltype(&spng_ctx_free)> context(spng_ctx_new(SPNG_CTX_ENCODER),
                                                                    spng_ctx_free);
  spng_set_option(context.get(), SPNG_ENCODE_TO_BUFFER, 1);
  spng_ihdr header{static_cast<uint32_t>(image.size.width), static_cast<uint32_t>(image.size.height), 8};
  header.color_type = image.channel_count == 1 ? SPNG_COLOR_TYPE_GRAYSCALE : SPNG_COLOR_TYPE_TRUECOLOR;
  if (image.channel_count == 4) header.color_type = SPNG_COLOR_TYPE_TRUECOLOR_ALPHA;
  spng_set_option(context.get(), SPNG_FILTER_CHOICE, filters);
  header.interlace_method = interlaced ? 1 : 0;
  spng_set_ihdr(context.get(), &header);
  int error = spng_encode_image(context.get(), image.bytes.data(), image.bytes.size(), SPNG_FMT_PNG,
                                SPNG_ENCODE_FINALIZE);
  size_t byte_count = 0;
  void* bytes = spng_get_png_buffer(context.get(), &byte_count, &error);
  std::string file(static_cast<char*>(bytes), byte_count);
  std::free(bytes);
  return file;
}

/// A fixture that runs each test on every Highway target that the host supports.
class SimdTargetTest : public ::testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

#define HEADRACE_INSTANTIATE_SIMD_TESTS(Suite)                                                      \
  INSTANTIATE_TEST_SUITE_P(Target, Suite, ::testing::ValuesIn(hwy::SupportedAndGeneratedTargets()), \
                           [](const auto& target) { return std::string(hwy::TargetName(target.param)); })

}  // namespace headrace::testing
