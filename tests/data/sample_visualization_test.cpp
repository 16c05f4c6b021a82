#include "data/sample_visualization.hpp"

#include <gmock/gmock.h>

#include <cmath>

#include "data/sources/array_source.hpp"
#include "data/sources/pixel_format.hpp"

namespace headrace {
namespace {

/// One sample without an image, whose 2x2 mask has two bytes per label.
class WideMaskSource : public Source {
 public:
  int64_t size() const override { return 1; }
  TargetFields get_target_fields() const override { return {.has_mask = true}; }
  const std::vector<std::string>& get_class_names() const override { return class_names_; }
  int64_t get_label(int64_t /*index*/) const override { return -1; }
  std::string get_sample_name(int64_t /*index*/) const override { return "mask"; }
  uint64_t compute_fingerprint() const override { return 0; }
  Sample read_sample(int64_t /*index*/, Buffer& /*buffer*/) const override {
    Sample sample;
    sample.targets.mask.data = reinterpret_cast<const uint8_t*>(labels_.data());
    sample.targets.mask.region = {0, 0, 2, 2};
    sample.targets.mask.stride = 4;
    sample.targets.mask.channel_count = 2;
    return sample;
  }

 private:
  std::array<uint16_t, 4> labels_{1, 2, 300, 4};
  std::vector<std::string> class_names_;
};

TEST(SampleAnnotation, ReadsMasksWithTwoBytesPerLabel) {
  EXPECT_THAT(load_sample_annotation(WideMaskSource(), 0).mask.labels, testing::ElementsAre(1, 2, 300, 4));
}

TEST(SampleImage, AppliesTheValueRangeToTheFirstChannels) {
  const std::array<float, 4> samples{-60, 2000, NAN, 0};
  const auto load_pixels = [&](int channel_count) {
    const SourcePtr source = make_array_source({.images = reinterpret_cast<const uint8_t*>(samples.data()),
                                                .image_count = 1,
                                                .size = {4 / channel_count, 1},
                                                .channel_count = channel_count,
                                                .sample_type = SampleType::float32});
    return load_sample_image(*apply_pixel_format(source, {.pixels = {parse_yaml("[-100, 100]", "")}}), 0)
        .pixels;
  };
  EXPECT_THAT(load_pixels(4), testing::ElementsAre(Rgb{51, 255, 0}));
  EXPECT_THAT(load_pixels(2), testing::ElementsAre(Rgb{51, 51, 51}, Rgb{0, 0, 0}));
}

}  // namespace
}  // namespace headrace
