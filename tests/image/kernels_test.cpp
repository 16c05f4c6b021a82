#include <bit>

#include "image/cpu/executor.hpp"
#include "image/cpu/masks.hpp"
#include "image/plan/index_mapping.hpp"
#include "image/plan/noise.hpp"
#include "image/reference.hpp"

namespace headrace::testing {
namespace {

// Returns exactly the region that a plan requests, so that a sanitizer detects any out-of-bounds read.
class RegionInputs : public PlanInputs {
 public:
  explicit RegionInputs(std::vector<TestImage> images) : images_(std::move(images)) {}

  ImageView get_pixels(const Plan& plan) override {
    region_ = TestImage::copy_region(images_.at(plan.source_index).get_view(), plan.compute_source_region());
    region_.bytes.shrink_to_fit();
    ImageView pixels = region_.get_view();
    pixels.region = plan.compute_source_region();
    return pixels;
  }
  ImageView get_mask() override { return {}; }

 private:
  std::vector<TestImage> images_;
  TestImage region_;
};

// Applies the same transforms to a plan and to a reference image. The transforms have random parameters.
struct TransformCase {
  explicit TransformCase(uint64_t seed, int max_size = 70)
      : rng(seed),
        input_image(
            TestImage::make_random(rng, rng.sample_size(max_size), rng.sample_bernoulli(0.3) ? 1 : 3)),
        plan(0, input_image.size, rng.sample_bernoulli(0.5) ? input_image.channel_count : 3),
        expected(ReferenceImage::from_image(input_image, plan.channel_count)) {}

  // Replaces the input with a high-precision image.
  void use_high_precision_input(int channel_count, int source_index = 0) {
    const auto sample_type = static_cast<SampleType>(rng.sample_integer(3));
    const bool is_gray = channel_count == 3 && rng.sample_bernoulli(0.3);
    input_image = make_random_samples(rng, input_image.size, is_gray ? 1 : channel_count, sample_type);
    plan = Plan(source_index, input_image.size, channel_count, sample_type, get_test_range(sample_type));
    expected = ReferenceImage::from_image(input_image, channel_count, plan.source_range);
  }

  void apply_resize() {
    const Size output_size = rng.sample_size(70);
    const auto interpolation = static_cast<Interpolation>(rng.sample_integer(4));
    const bool antialias = rng.sample_bernoulli(0.8);
    plan.add_resize(output_size, interpolation, antialias);
    // The kernel that reads high-precision samples clamps only its result.
    const bool reads_samples = plan.is_source_high_precision && plan.stages.size() == 1;
    expected =
        expected
            .resize_width(output_size.width, interpolation, antialias, !plan.is_normalized && !reads_samples)
            .transpose();
    expected =
        expected.resize_width(output_size.height, interpolation, antialias, !plan.is_normalized).transpose();
    if (reads_samples)
      expected = expected.map_pixels(
          [&](int c, int x, int y) { return scalar::clamp_intensity(expected.at(c, x, y)); });
  }

  void crop_or_pad() {
    const Rect area = rng.sample_bernoulli(0.6) ? rng.sample_rect(plan.size)
                                                : Rect{rng.sample_int(-20, 20), rng.sample_int(-20, 20),
                                                       rng.sample_int(1, 70), rng.sample_int(1, 70)};
    const auto padding_mode = static_cast<PaddingMode>(rng.sample_integer(4));
    plan.add_padded_crop(area, padding_mode, broadcast_to_channels(ignore_label));
    expected = expected.crop_or_pad(area, padding_mode, ignore_label);
  }

  void apply_flip() {
    const bool is_horizontal = rng.sample_bernoulli(0.5);
    plan.add_flip(is_horizontal);
    const Size size = expected.size;
    expected = expected.map_pixels([&](int c, int x, int y) {
      return is_horizontal ? expected.at(c, size.width - 1 - x, y) : expected.at(c, x, size.height - 1 - y);
    });
  }

  // Multiples of 1/16 are exact in floats, so ties round equally with and without fused multiply-adds.
  void apply_warp(Interpolation interpolation) {
    Warp warp{.size = rng.sample_size(50),
              .interpolation = interpolation,
              .fade_edge_to_black = rng.sample_bernoulli(0.5),
              .fill = {ignore_label, 7, 0, 30, 90}};
    for (int i = 0; i < 6; ++i)
      warp.matrix[i] =
          static_cast<float>(i % 3 == 2 ? rng.sample_int(-99, 300) : rng.sample_int(-20, 20)) / 16;
    warp.clamp_output = !plan.is_normalized;
    plan.add_warp(warp);
    expected = expected.apply_warp(warp);
  }

  void adjust_color(ColorOp op, double amount) {
    plan.add_color_op(op, static_cast<float>(amount));
    expected = expected.adjust_color(op, static_cast<float>(amount));
  }

  void apply_random_transform() {
    const auto amount = static_cast<float>(rng.sample_uniform(0.5, 1.2));
    const int kind = rng.sample_int(0, 11);
    if (kind < 2) apply_resize();
    if (kind == 2 || kind == 3) crop_or_pad();
    if (kind == 4) apply_flip();
    if (kind == 5) apply_warp(static_cast<Interpolation>(rng.sample_integer(4)));
    const auto op = static_cast<ColorOp>(rng.sample_integer(5));
    if (kind == 6 || kind == 7) adjust_color(op, op == ColorOp::hue ? rng.sample_uniform(-0.5, 0.5) : amount);
    if (kind == 8) {
      const Blur blur{amount * 2, rng.sample_int(0, 9), rng.sample_int(0, 9)};
      plan.stages.emplace_back(blur);
      expected = expected.blur_horizontally(blur.sigma, blur.radius_x)
                     .transpose()
                     .blur_horizontally(blur.sigma, blur.radius_y)
                     .transpose();
    }
    if (kind == 9) {
      plan.stages.emplace_back(Sharpen{amount});
      expected = expected.sharpen(amount);
    }
    if (kind == 10) {
      const Rescale rescale{{amount, 1, 0.5, 0.7, 1.1}, {-60, 0, 9, 3, -5}};
      plan.add_rescale(rescale);
      expected = expected.map_pixels(
          [&](int c, int x, int y) { return expected.at(c, x, y) * rescale.scale[c] + rescale.bias[c]; });
    }
    if (kind == 11) {
      const Erase erase{rng.sample_rect(plan.size), {1, 2, 3, 4, 5}};
      const Noise noise{.area = rng.sample_rect(plan.size), .seed = rng.generate_bits(), .std = 40};
      plan.stages.emplace_back(erase);
      plan.stages.emplace_back(noise);
      expected = expected.map_pixels([&](int c, int x, int y) {
        const float value = erase.area.contains(x, y) ? erase.value[c] : expected.at(c, x, y);
        if (!noise.area.contains(x, y)) return value;
        return value + noise.std * sample_noise(noise.seed, Noise::get_sample_index(c, x - noise.area.x,
                                                                                    y - noise.area.y));
      });
      // Noise is outside the range 0-255, as normalized values are.
      plan.is_normalized = true;
    }
  }

  template <class T = float>
  std::vector<T> run_plan(DType dtype = DType::float32, Layout layout = Layout::nchw,
                          std::vector<TestImage> extra_images = {}) {
    static cpu::PlanInterpreter interpreter;
    extra_images.insert(extra_images.begin(), input_image);
    RegionInputs inputs(std::move(extra_images));
    std::vector<T> actual(plan.size.get_area() * plan.channel_count);
    interpreter.run_plan(plan, inputs, {actual.data(), dtype, layout, rng.sample_bernoulli(0.5)});
    return actual;
  }

  void expect_near(float tolerance, std::vector<TestImage> extra_images = {}) {
    const std::vector<float> actual = run_plan(DType::float32, Layout::nchw, std::move(extra_images));
    ASSERT_EQ(plan.size, expected.size);
    for (size_t i = 0; i < actual.size(); ++i)
      ASSERT_NEAR(actual[i] * 255, expected.values[i], tolerance) << "at " << i;
  }

  TestRng rng;
  TestImage input_image;
  Plan plan;
  ReferenceImage expected;
};

using Kernels = SimdTargetTest;
HEADRACE_INSTANTIATE_SIMD_TESTS(Kernels);

TEST_P(Kernels, FusedTransformChainsMatchReference) {
  for (int seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    TransformCase test_case(seed, seed % 20 == 0 ? 300 : 70);
    for (int transform_count = test_case.rng.sample_int(0, 6); transform_count > 0; --transform_count)
      test_case.apply_random_transform();
    test_case.expect_near(0.5);
  }
}

TEST_P(Kernels, HighPrecisionSamplesMapToTheirValueRange) {
  for (int seed = 0; seed < 96; ++seed) {
    SCOPED_TRACE(seed);
    TransformCase test_case(seed, 40);
    test_case.use_high_precision_input(1 + seed % max_channel_count);
    if (seed % 3 == 0) test_case.apply_flip();
    test_case.expect_near(1e-4);
    const std::vector<float> values = test_case.run_plan();
    for (size_t i = 0; i < values.size(); ++i) {
      ASSERT_TRUE(test_case.expected.values[i] < 255 || values[i] == 1);
    }
  }
}

// The tolerance is a small multiple of the rounding error of the filter positions, which are floats.
TEST_P(Kernels, HighPrecisionTransformChainsMatchReference) {
  for (int seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    TransformCase test_case(seed, seed % 40 == 0 ? 300 : 50);
    test_case.use_high_precision_input(std::array{1, 3, 5, 2, 3, 1, 9}.at(seed % 7));
    if (seed % 2 == 0) test_case.apply_resize();
    for (int transform_count = test_case.rng.sample_int(0, 4); transform_count > 0; --transform_count)
      test_case.apply_random_transform();
    test_case.expect_near(0.005);
  }
}

TEST_P(Kernels, ThresholdTransformsMatchReferenceExactly) {
  for (int seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    TransformCase test_case(seed);
    test_case.adjust_color(ColorOp::solarize, test_case.rng.sample_int(0, 255));
    test_case.adjust_color(ColorOp::posterize, test_case.rng.sample_int(3, 8));
    const bool uses_equalize = seed % 2 == 0;
    test_case.plan.stages.push_back(uses_equalize ? Stage(Equalize{}) : Stage(Autocontrast{}));
    for (int c = 0; c < test_case.expected.channel_count; ++c) {
      const auto plane =
          std::span(test_case.expected.values)
              .subspan(c * test_case.expected.size.get_area(), test_case.expected.size.get_area());
      const auto [low, high] = std::ranges::minmax(plane);
      std::array<int, 256> histogram{};
      std::array<float, 256> lut{};
      for (const float value : plane) ++histogram[static_cast<int>(value)];
      scalar::build_equalize_lut(histogram.data(), lut.data());
      for (float& value : plane)
        value = uses_equalize ? lut[static_cast<int>(value)] : scalar::autocontrast_value(value, low, high);
    }
    test_case.expect_near(0.001);
  }
}

TEST_P(Kernels, MixBlendsInsideItsArea) {
  for (int seed = 0; seed < 20; ++seed) {
    TransformCase test_case(seed);
    const TestImage other_image = TestImage::make_random(test_case.rng, test_case.plan.size, 1);
    const ReferenceImage other_reference =
        ReferenceImage::from_image(other_image, test_case.plan.channel_count);
    const Mix mix{std::make_shared<Plan>(1, other_image.size, test_case.plan.channel_count),
                  test_case.rng.sample_rect(other_image.size), 0.25, test_case.rng.generate_bits(),
                  test_case.rng.generate_bits()};
    test_case.plan.stages.emplace_back(mix);
    test_case.expected = test_case.expected.map_pixels([&](int c, int x, int y) {
      return std::lerp(test_case.expected.at(c, x, y), other_reference.at(c, x, y),
                       mix.area.contains(x, y) ? 0.75F : 0);
    });
    test_case.expect_near(0.001, {other_image});
  }
}

TEST_P(Kernels, MosaicAndLaterTransformsMatchReference) {
  for (int seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    TransformCase test_case(seed);
    TestRng& rng = test_case.rng;
    const bool is_high_precision = seed % 4 == 3;
    const int channel_count = seed % 8 == 7 ? 5 : test_case.plan.channel_count;
    Mosaic mosaic{.size = rng.sample_size(90), .fill = {114, 7, 200, 50, 90}};
    const Rect center = rng.sample_rect(mosaic.size);
    test_case.expected = ReferenceImage::from_function(mosaic.size, channel_count,
                                                       [&](int c, int, int) { return mosaic.fill[c]; });
    std::vector<TestImage> images;
    for (int tile_index = 0; tile_index < Mosaic::max_tile_count; ++tile_index) {
      TransformCase tile_case(1000 + 4 * seed + tile_index);
      if (tile_case.input_image.channel_count > channel_count)
        tile_case.input_image = TestImage::make_random(rng, tile_case.input_image.size, 1);
      tile_case.plan = Plan(tile_index + 1, tile_case.input_image.size, channel_count);
      tile_case.expected = ReferenceImage::from_image(tile_case.input_image, channel_count);
      if (is_high_precision) tile_case.use_high_precision_input(channel_count, tile_index + 1);
      if (rng.sample_bernoulli(0.6)) tile_case.apply_resize();
      if (rng.sample_bernoulli(0.2)) tile_case.adjust_color(ColorOp::contrast, 0.7);
      const Tile& tile = mosaic.tiles.emplace_back(
          Tile{tile_case.plan, center.x - (tile_index % 2) * tile_case.plan.size.width,
               center.y - (tile_index / 2) * tile_case.plan.size.height});
      test_case.expected = test_case.expected.map_pixels([&](int c, int x, int y) {
        return tile.get_rect().contains(x, y) ? tile_case.expected.at(c, x - tile.x, y - tile.y)
                                              : test_case.expected.at(c, x, y);
      });
      images.push_back(tile_case.input_image);
    }
    test_case.plan = Plan(std::move(mosaic));
    for (int transform_count = rng.sample_int(0, 4); transform_count > 0; --transform_count)
      rng.sample_bernoulli(0.3) ? test_case.apply_warp(Interpolation::bilinear)
                                : test_case.apply_random_transform();
    test_case.expect_near(is_high_precision ? 0.005F : 0.6F, images);
  }
}

TEST_P(Kernels, EveryDtypeAndLayoutHasTheSameValues) {
  for (int seed = 0; seed < 36; ++seed) {
    SCOPED_TRACE(seed);
    TransformCase test_case(seed, 90);
    if (seed >= 20) test_case.use_high_precision_input(seed - 19);
    if (seed < 28) test_case.plan.add_resize({seed % 2 == 0 ? 48 : 37, 30}, Interpolation::bilinear, true);
    if (seed % 3 == 0) test_case.plan.add_color_op(ColorOp::brightness, 0.9);
    if (seed % 3 == 1) test_case.plan.stages.emplace_back(Blur{1, 2, 2});
    const std::vector<float> planar_values = test_case.run_plan();
    const Layout layout = seed % 4 < 2 ? Layout::nchw : Layout::nhwc;
    const auto float32_values = test_case.run_plan(DType::float32, layout);
    const auto uint8_values = test_case.run_plan<uint8_t>(DType::uint8, layout);
    const auto float16_values = test_case.run_plan<_Float16>(DType::float16, layout);
    const auto bfloat16_values = test_case.run_plan<uint16_t>(DType::bfloat16, layout);
    const int64_t area = test_case.plan.size.get_area();
    for (int64_t i = 0; i < std::ssize(planar_values); ++i) {
      const int64_t index = layout == Layout::nchw ? i : i % area * test_case.plan.channel_count + i / area;
      ASSERT_EQ(float32_values[index], planar_values[i]);
      ASSERT_NEAR(uint8_values[index], planar_values[i] * 255, 0.501);
      ASSERT_NEAR(static_cast<float>(float16_values[index]), planar_values[i],
                  planar_values[i] / 1024 + 1e-7);
      ASSERT_NEAR(std::bit_cast<float>(uint32_t{bfloat16_values[index]} << 16), planar_values[i],
                  planar_values[i] / 256);
    }
  }
}

std::vector<uint8_t> transform_mask(const Plan& plan, const TestImage& mask) {
  return TestImage::copy_region(cpu::MaskTransformer().transform_mask(plan, mask.get_view()),
                                Rect::from_size(plan.size))
      .bytes;
}

TEST(Geometry, MaskMatchesImageWithNearestInterpolation) {
  for (int seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    TransformCase test_case(seed);
    if (test_case.input_image.channel_count != 1) continue;
    for (int step = 0; step < 5; ++step) {
      const int kind = test_case.rng.sample_int(0, 3);
      if (kind == 0) test_case.crop_or_pad();
      if (kind == 1) test_case.apply_flip();
      if (kind == 2) test_case.apply_warp(Interpolation::nearest);
      if (kind == 3)
        test_case.plan.add_resize(test_case.rng.sample_size(60), Interpolation::nearest_exact, true);
      if (kind == 3)
        test_case.expected = ReferenceImage::from_function(test_case.plan.size, test_case.plan.channel_count,
                                                           [](int, int, int) { return 0.F; });
    }
    const auto mask = transform_mask(test_case.plan, test_case.input_image);
    const auto image = test_case.run_plan<uint8_t>(DType::uint8);
    ASSERT_TRUE(std::equal(mask.begin(), mask.end(), image.begin()));
  }
}

TEST(Geometry, TransformedBoxEnclosesItsObject) {
  for (int seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    TestRng rng(seed);
    TestImage object_mask{{40, 30}, 1, std::vector<uint8_t>(1200)};
    const Rect object_rect = rng.sample_rect(object_mask.size);
    for (int i = 0; i < 1200; ++i) object_mask.bytes[i] = object_rect.contains(i % 40, i / 40) ? 1 : 0;
    Plan plan(0, object_mask.size, 1);
    const auto to_float = [](int value) { return static_cast<float>(value); };
    plan.geometry.boxes = {{to_float(object_rect.x), to_float(object_rect.y),
                            to_float(object_rect.get_right()), to_float(object_rect.get_bottom()), 7}};
    plan.add_crop(rng.sample_rect(plan.size));
    plan.add_resize({plan.size.width * 3, plan.size.height * 2}, Interpolation::bilinear, true);
    plan.add_flip(rng.sample_bernoulli(0.5));
    plan.add_padded_crop({rng.sample_int(-9, 9), rng.sample_int(-9, 9), 50, 50}, PaddingMode::constant, {});
    plan.add_flip(rng.sample_bernoulli(0.5));
    plan.add_warp({.matrix = {0, -1, 45, 1, 0, 3}, .size = {50, 50}});

    const auto mask = transform_mask(plan, object_mask);
    Rect visible_bounds;
    for (int i = 0; i < 2500; ++i)
      visible_bounds =
          mask[i] == 1 ? get_bounding_rect(visible_bounds, {i % 50, i / 50, 1, 1}) : visible_bounds;
    const std::vector<Box>& boxes = plan.geometry.boxes;
    ASSERT_EQ(boxes.size(), visible_bounds.empty() ? 0 : 1);
    for (const Box& box : boxes) {
      EXPECT_THAT((std::array{box.left, box.top, box.right, box.bottom}),
                  ::testing::ElementsAre(visible_bounds.x, visible_bounds.y, visible_bounds.get_right(),
                                         visible_bounds.get_bottom()));
    }
  }
}

TEST(Plan, WarpedMosaicRequestsOnlyVisibleRegions) {
  Mosaic mosaic{.size = {1280, 1280}};
  for (int tile_index = 0; tile_index < Mosaic::max_tile_count; ++tile_index)
    mosaic.tiles.push_back({Plan(tile_index, {640, 640}, 3), 640 * (tile_index % 2), 640 * (tile_index / 2)});
  Plan plan(std::move(mosaic));
  plan.add_warp(
      {.matrix = {1, 0, 500, 0, 1, 100}, .size = {200, 200}, .interpolation = Interpolation::bilinear});
  plan.add_color_op(ColorOp::hue, 0.1);
  plan.add_flip(true);
  EXPECT_EQ(plan.stages.size(), 3);
  std::vector<Rect> regions;
  plan.for_each_source_plan([&](const Plan& tile) { regions.push_back(tile.compute_source_region()); });
  EXPECT_THAT(regions, ::testing::ElementsAre(Rect{497, 97, 143, 206}, Rect{0, 97, 63, 206}));
}

TEST(Plan, CommonChainsFuseAndRequestOnlyTheirRegion) {
  Plan plan(0, {500, 400}, 3);
  plan.add_resize({320, 256}, Interpolation::bilinear, true);
  plan.add_color_op(ColorOp::brightness, 2);
  plan.add_color_op(ColorOp::hue, 0.1);
  plan.add_crop({48, 16, 224, 224});
  plan.add_flip(true);
  EXPECT_EQ(plan.stages.size(), 2);
  EXPECT_EQ(plan.compute_source_region(), (Rect{73, 23, 354, 354}));
}

}  // namespace
}  // namespace headrace::testing
