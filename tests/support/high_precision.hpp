#pragma once

#include <cstring>

#include "support/images.hpp"

// Test images of any sample type and channel count.

namespace headrace::testing {

/// Returns a value range that is not the default for `sample_type`.
inline IntensityRange get_test_range(SampleType sample_type) {
  return std::array<IntensityRange, 3>{{{10, 240}, {100, 4195}, {-1.5, 3}}}.at(static_cast<int>(sample_type));
}

/// Returns noise, some of which is outside `get_test_range`. A float image also has NaNs and infinities.
inline TestImage make_random_samples(TestRng& rng, Size size, int channel_count, SampleType sample_type) {
  TestImage image{size, channel_count, {}, sample_type};
  const auto append_sample = [&](auto sample) {
    image.bytes.resize(image.bytes.size() + sizeof(sample));
    std::memcpy(&image.bytes[image.bytes.size() - sizeof(sample)], &sample, sizeof(sample));
  };
  const auto [low, high] = get_test_range(sample_type);
  for (int64_t i = 0; i < size.get_area() * channel_count; ++i) {
    const double value = std::lerp(low, high, rng.sample_uniform(-0.02, 1.02));
    if (sample_type == SampleType::uint8) append_sample(static_cast<uint8_t>(value));
    if (sample_type == SampleType::uint16) append_sample(static_cast<uint16_t>(i % 97 == 96 ? 65535 : value));
    if (sample_type == SampleType::float32)
      append_sample(i % 97 == 96 ? NAN : i % 89 == 88 ? INFINITY : static_cast<float>(value));
  }
  return image;
}

/// Returns the intensity, from 0 to 255, that `range` gives to a sample.
inline float read_intensity(const ImageView& image, IntensityRange range, int channel, int x, int y) {
  const uint8_t* bytes = image.at(x, y) + channel * get_sample_bytes(image.sample_type);
  const auto read_sample = [&](auto sample) -> double {
    std::memcpy(&sample, bytes, sizeof(sample));
    return sample;
  };
  const double value = image.sample_type == SampleType::uint8    ? read_sample(uint8_t{})
                       : image.sample_type == SampleType::uint16 ? read_sample(uint16_t{})
                                                                 : read_sample(float{});
  const double fraction = (value - range.low) / (range.high - range.low);
  return std::isnan(value) ? 0 : static_cast<float>(255 * std::clamp(fraction, 0.0, 1.0));
}

}  // namespace headrace::testing
