#pragma once

#include "data/sources/source.hpp"
#include "support/high_precision.hpp"

namespace headrace::testing {

/// A source whose images may differ in sample type and channel count. uint8 images have the default range.
class MemorySource : public Source {
 public:
  MemorySource(std::vector<TestImage> images, int channel_count, TargetFields fields = {.has_label = true})
      : images_(std::move(images)), channel_count_(channel_count), fields_(fields) {
    TestRng rng(0);
    for (const TestImage& image : images_) masks_.push_back(TestImage::make_random(rng, image.size, 1));
  }

  int64_t size() const override { return std::ssize(images_); }
  TargetFields get_target_fields() const override { return fields_; }
  int get_channel_count() const override { return channel_count_; }
  IntensityRange get_value_range(SampleType type) const override {
    return type == SampleType::uint8 ? IntensityRange{} : get_test_range(type);
  }
  const std::vector<std::string>& get_class_names() const override { return class_names_; }
  int64_t get_label(int64_t index) const override { return index % 2; }
  std::string get_sample_name(int64_t index) const override { return fmt::format("image {}", index); }
  Sample read_sample(int64_t index, Buffer& /*buffer*/) const override {
    return {.image = {.pixels = images_[index].get_view()},
            .targets = {.label = get_label(index),
                        .mask = fields_.has_mask ? masks_[index].get_view() : ImageView{}}};
  }
  uint64_t compute_fingerprint() const override { return 0; }

 private:
  std::vector<TestImage> images_;
  std::vector<TestImage> masks_;
  int channel_count_;
  TargetFields fields_;
  std::vector<std::string> class_names_{"even", "odd"};
};

/// Returns nine images, of which the first six are uint8 and the others uint16 or float32.
inline SourcePtr make_mixed_precision_source(int channel_count, TargetFields fields = {.has_label = true}) {
  TestRng rng(channel_count);
  std::vector<TestImage> images;
  images.reserve(9);
  for (int i = 0; i < 9; ++i)
    images.push_back(make_random_samples(rng, {45 + i, 38}, channel_count,
                                         static_cast<SampleType>(i < 6 ? 0 : 1 + i % 2)));
  return std::make_shared<MemorySource>(std::move(images), channel_count, fields);
}

}  // namespace headrace::testing
