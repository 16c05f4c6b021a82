#include "image/codecs/decoder.hpp"

#include "support/images.hpp"

namespace headrace::testing {
namespace {

// Decodes the entire image with libjpeg-turbo alone, as the reference.
TestImage decode_with_libjpeg(const std::string& file, int reduction = 1) {
  jpeg_decompress_struct info{};
  jpeg_error_mgr error_manager{};
  info.err = jpeg_std_error(&error_manager);
  jpeg_create_decompress(&info);
  jpeg_mem_src(&info, as_bytes(file).data(), file.size());
  jpeg_read_header(&info, TRUE);
  info.scale_denom = reduction;
  jpeg_start_decompress(&info);
  TestImage image{{static_cast<int>(info.output_width), static_cast<int>(info.output_height)},
                  info.output_components};
  image.bytes.resize(image.size.get_area() * image.channel_count);
  for (int y = 0; y < image.size.height; ++y) {
    auto* row = const_cast<uint8_t*>(image.get_view().at(0, y));
    jpeg_read_scanlines(&info, &row, 1);
  }
  jpeg_destroy_decompress(&info);
  return image;
}

std::string make_random_jpeg(TestRng& rng, int max_size) {
  constexpr std::array<Size, 7> sampling_factors{{{1, 1}, {2, 2}, {2, 1}, {1, 2}, {4, 1}, {4, 2}, {3, 1}}};
  return encode_test_jpeg(
      TestImage::make_random(rng, rng.sample_size(max_size), rng.sample_bernoulli(0.2) ? 1 : 3),
      {rng.sample_bernoulli(0.3) ? 100 : rng.sample_int(5, 99),
       sampling_factors[rng.sample_integer(sampling_factors.size())],
       rng.sample_bernoulli(0.3) ? rng.sample_int(1, 9) : 0, rng.sample_bernoulli(0.5),
       rng.sample_bernoulli(0.15)});
}

void expect_region(Decoder& decoder, const TestImage& full_image, Rect region, int reduction = 1) {
  ASSERT_EQ(decoder.size(reduction), full_image.size);
  const ImageView pixels = decoder.decode(region, reduction);
  ASSERT_EQ(intersect_rects(pixels.region, region), region);
  ASSERT_TRUE(TestImage::copy_region(pixels, region).bytes ==
              TestImage::copy_region(full_image.get_view(), region).bytes);
}

using JpegTest = SimdTargetTest;
HEADRACE_INSTANTIATE_SIMD_TESTS(JpegTest);

TEST_P(JpegTest, RegionsMatchLibjpegWithAndWithoutIndex) {
  Decoder decoder;
  for (int seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    TestRng rng(seed + GetParam());
    std::string file = make_random_jpeg(rng, 110);
    const int reduction = rng.sample_bernoulli(0.7) ? 1 : 1 << rng.sample_int(1, 3);
    const TestImage full_image = decode_with_libjpeg(file, reduction);
    decoder.open({as_bytes(file)});
    expect_region(decoder, full_image, Rect::from_size(full_image.size), reduction);
    for (int i = 0; i < 3; ++i)
      expect_region(decoder, full_image, rng.sample_rect(full_image.size), reduction);

    if (const auto transcoded_file = decoder.transcode_for_indexing(); !transcoded_file.empty())
      file = as_text(transcoded_file);
    decoder.open({as_bytes(file)});
    const auto index = decoder.build_index();
    ASSERT_FALSE(index.empty());
    decoder.open({as_bytes(file), index});
    for (int i = 0; i < 3; ++i)
      expect_region(decoder, full_image, rng.sample_rect(full_image.size), reduction);
  }
}

// The result must not depend on what the decoder has decoded before.
TEST(Decoder, CorruptFilesFailOrDecodeDeterministically) {
  const auto try_decode = [](Decoder& decoder, const std::string& file) {
    try {
      const Size size = decoder.open({as_bytes(file)});
      return size.get_area() > 100'000
                 ? "large"
                 : std::string(as_text(
                       TestImage::copy_region(decoder.decode(Rect::from_size(size)), Rect::from_size(size))
                           .bytes));
    } catch (const InputError&) {
      return std::string();
    }
  };
  Decoder reused_decoder;
  int failure_count = 0;
  for (int seed = 0; seed < 1500; ++seed) {
    TestRng rng(seed);
    std::string file = seed % 10 == 0 ? encode_test_png(TestImage::make_random(rng, rng.sample_size(30), 3))
                                      : make_random_jpeg(rng, 60);
    for (int i = rng.sample_int(1, 4); i > 0; --i)
      file[rng.sample_integer(std::ssize(file))] = static_cast<char>(rng.generate_bits());
    Decoder new_decoder;
    const std::string result = try_decode(new_decoder, file);
    ASSERT_TRUE(result == try_decode(reused_decoder, file)) << seed;
    failure_count += result.empty() ? 1 : 0;
  }
  EXPECT_GT(failure_count, 500);
}

TEST(Decoder, RejectsTruncatedFilesOnOpenAndIgnoresTrailingData) {
  TestRng rng(1);
  const TestImage image = TestImage::make_random(rng, {24, 24}, 3);
  Decoder decoder;
  for (const std::string& file :
       {encode_test_jpeg(image), encode_test_jpeg(image, {.progressive = true}), encode_test_png(image)}) {
    for (size_t size = 0; size < file.size(); ++size)
      EXPECT_THROW(decoder.open({as_bytes(file).first(size)}), InputError) << size;
    decoder.open({as_bytes(file)});
    const TestImage full_image =
        TestImage::copy_region(decoder.decode(Rect::from_size(image.size)), Rect::from_size(image.size));
    const std::string extended_file = file + "a camera's trailer";
    decoder.open({as_bytes(extended_file)});
    expect_region(decoder, full_image, Rect::from_size(image.size));
  }
}

TEST(Decoder, RejectsTruncatedScanInsteadOfFillingWithGray) {
  TestRng rng(2);
  std::string file = encode_test_jpeg(TestImage::make_random(rng, {64, 64}, 3));
  file = file.substr(0, file.size() - 100) + "\xff\xd9";
  Decoder decoder;
  const Size size = decoder.open({as_bytes(file)});
  EXPECT_THAT(get_input_error([&] { decoder.decode(Rect::from_size(size)); }), HasSubstr("corrupt"));
  EXPECT_THAT(get_input_error([&] { decoder.build_index(); }), HasSubstr("corrupt"));
}

TEST(Decoder, FullDecodeDetectsMostJpegCorruption) {
  TestRng rng(5);
  const TestImage image = TestImage::make_random(rng, {96, 96}, 3);
  Decoder decoder;
  for (const bool progressive : {false, true}) {
    const std::string valid_file = encode_test_jpeg(image, {.progressive = progressive});
    decoder.open({as_bytes(valid_file)});
    decoder.decode_all();
    int detected_count = 0;
    for (size_t offset_index = 0; offset_index < 50; ++offset_index) {
      std::string file = valid_file;
      file.replace(valid_file.size() / 2 + offset_index * valid_file.size() / 120, 64, valid_file,
                   valid_file.size() / 3, 64);
      decoder.open({as_bytes(file)});
      detected_count += get_input_error([&] { decoder.decode_all(); }).starts_with("this JPEG") ? 1 : 0;
    }
    EXPECT_GE(detected_count, 40);
  }
}

TEST(Decoder, PngRegionsAreLossless) {
  Decoder decoder;
  for (int seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    TestRng rng(seed);
    TestImage image = TestImage::make_random(rng, rng.sample_size(50), std::array{1, 3, 4}[seed % 3]);
    const std::string file =
        encode_test_png(image, rng.sample_bernoulli(0.2), SPNG_FILTER_CHOICE_NONE << (seed % 5));
    if (image.channel_count == 4) {
      for (int i = 0; i < 3 * image.size.get_area(); ++i) image.bytes[i] = image.bytes[i + i / 3];
      image.channel_count = 3;
    }
    decoder.open({as_bytes(file)});
    expect_region(decoder, image, rng.sample_rect(image.size));
  }
}

TEST(Decoder, RawModeReturnsPaletteIndicesAndAlpha) {
  const auto read_seed = [](std::string_view name) {
    return read_file(fmt::format("{}/fuzz/seeds/image/{}", TESTS_DIRECTORY, name));
  };
  Decoder decoder;
  Decoder raw_decoder;
  for (const char* name : {"runs.bmp", "palette.tif"}) {
    SCOPED_TRACE(name);
    const std::string file = read_seed(name);
    const Size size = decoder.open({.file = as_bytes(file)});
    raw_decoder.open({.file = as_bytes(file), .is_raw = true});
    ASSERT_EQ(raw_decoder.get_channel_count(), 1);
    EXPECT_TRUE(decoder.get_palette().empty());
    TestImage expected{size, 3};
    for (const uint8_t index :
         TestImage::copy_region(raw_decoder.decode_all(), Rect::from_size(size)).bytes) {
      ASSERT_LT(3U * index, raw_decoder.get_palette().size());
      std::ranges::copy(raw_decoder.get_palette().subspan(3 * index, 3), std::back_inserter(expected.bytes));
    }
    expect_region(decoder, expected, Rect::from_size(size));
  }
  for (const char* name : {"alpha.tif", "alpha.bmp"}) {
    SCOPED_TRACE(name);
    const std::string file = read_seed(name);
    decoder.open({.file = as_bytes(file)});
    raw_decoder.open({.file = as_bytes(file), .is_raw = true});
    EXPECT_FALSE(decoder.has_alpha());
    EXPECT_TRUE(raw_decoder.has_alpha());
    EXPECT_EQ(raw_decoder.decode_all().channel_count, decoder.decode_all().channel_count + 1);
  }
}

TEST(Decoder, AppliesEachExifOrientation) {
  TestRng rng(3);
  const TestImage image = TestImage::make_random(rng, {70, 37}, 3);
  const TestImage stored_image = decode_with_libjpeg(encode_test_jpeg(image));
  Decoder decoder;
  for (int orientation = 1; orientation <= 8; ++orientation) {
    SCOPED_TRACE(orientation);
    TestImage oriented_image{orientation < 5 ? Size{70, 37} : Size{37, 70}};
    for (int y = 0; y < oriented_image.size.height; ++y) {
      for (int x = 0; x < oriented_image.size.width; ++x) {
        const std::array<std::pair<int, int>, 8> source_positions{{{x, y},
                                                                   {69 - x, y},
                                                                   {69 - x, 36 - y},
                                                                   {x, 36 - y},
                                                                   {y, x},
                                                                   {y, 36 - x},
                                                                   {69 - y, 36 - x},
                                                                   {69 - y, x}}};
        const uint8_t* pixel = stored_image.get_view().at(source_positions[orientation - 1].first,
                                                          source_positions[orientation - 1].second);
        oriented_image.bytes.insert(oriented_image.bytes.end(), pixel, pixel + 3);
      }
    }
    const std::string file = encode_test_jpeg(image, {.orientation = orientation});
    decoder.open({as_bytes(file)});
    for (int i = 0; i < 5; ++i) expect_region(decoder, oriented_image, rng.sample_rect(oriented_image.size));
  }
}

TEST(Decoder, IdentifiesUnsupportedFormatsAndRejectsHugeImagesOnOpen) {
  Decoder decoder;
  EXPECT_THAT(get_input_error([&] { decoder.open({as_bytes("GIF89a")}); }), HasSubstr("in GIF format"));
  TestRng rng(4);
  std::string file = encode_test_jpeg(TestImage::make_random(rng, {8, 8}, 3));
  file.replace(file.find("\xff\xc0") + 5, 4, "\xf0\xf0\xf0\xf0");
  EXPECT_THAT(get_input_error([&] { decoder.open({as_bytes(file)}); }), HasSubstr("over the limit"));
}

}  // namespace
}  // namespace headrace::testing
