#include "image/sample_conversion.hpp"

#include <cstring>
#include <type_traits>
#include <vector>

namespace headrace {
namespace {

// Calls `callback` with a value of the C++ type that `type` names.
template <class Callback>
void dispatch_sample_type(SampleType type, const Callback& callback) {
  if (type == SampleType::uint8) callback(uint8_t{});
  if (type == SampleType::uint16) callback(uint16_t{});
  if (type == SampleType::float32) callback(float{});
}

}  // namespace

void read_samples(const uint8_t* samples, SampleType type, std::span<float> values) {
  dispatch_sample_type(type, [=](auto sample) {
    for (size_t i = 0; i < values.size(); ++i) {
      std::memcpy(&sample, samples + i * sizeof sample, sizeof sample);
      values[i] = sample;
    }
  });
}

void write_samples(std::span<const float> values, SampleType type, uint8_t* samples) {
  dispatch_sample_type(type, [=]<class T>(T sample) {
    constexpr float rounding_offset = std::is_integral_v<T> ? 0.5F : 0;
    for (size_t i = 0; i < values.size(); ++i) {
      sample = static_cast<T>(values[i] + rounding_offset);
      std::memcpy(samples + i * sizeof sample, &sample, sizeof sample);
    }
  });
}

ImageView reduce_channels(const ImageView& image, int channel_count, uint8_t* output) {
  ImageView result{output, 0, channel_count, image.region, image.sample_type};
  result.stride = static_cast<ptrdiff_t>(result.get_row_bytes());
  const size_t width = image.region.width;
  const bool needs_luma = image.channel_count == 3 && channel_count == 1;
  std::vector<float> row(width * image.channel_count);
  for (int y = image.region.y; y < image.region.get_bottom(); ++y, output += result.stride) {
    read_samples(image.at(image.region.x, y), image.sample_type, row);
    for (size_t x = 0; x < width; ++x) {
      const float* pixel = &row[x * image.channel_count];
      if (needs_luma) row[x] = 0.299F * pixel[0] + 0.587F * pixel[1] + 0.114F * pixel[2];
      for (int c = 0; !needs_luma && c < channel_count; ++c) row[x * channel_count + c] = pixel[c];
    }
    write_samples(std::span(row).first(width * channel_count), image.sample_type, output);
  }
  return result;
}

}  // namespace headrace
