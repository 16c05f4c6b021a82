#include "image/downscaler.hpp"

#include <cmath>

#include "image/codecs/libjpeg.hpp"
#include "image/sample_conversion.hpp"

namespace headrace {

Plan Downscaler::plan_resize(Size input_size, int channel_count, int max_side, Interpolation interpolation,
                             ImageView& mask, GeometricTargets& geometry) {
  const double scale = static_cast<double>(max_side) / std::max(input_size.width, input_size.height);
  const auto scale_length = [&](int length) {
    return std::max(static_cast<int>(std::lround(length * scale)), 1);
  };
  const Size output_size{scale_length(input_size.width), scale_length(input_size.height)};
  Plan plan(0, input_size, channel_count);
  plan.geometry = std::move(geometry);
  plan.add_resize(output_size, interpolation, true);

  geometry = std::move(plan.geometry);
  if (mask.data != nullptr) mask = mask_transformer_.transform_mask(plan, mask);
  return plan;
}

std::vector<uint8_t> Downscaler::downscale_to_jpeg(const ImageView& image, int max_side, ImageView& mask,
                                                   GeometricTargets& geometry) {
  const Plan plan =
      plan_resize(image.region.size(), image.channel_count, max_side, Interpolation::bicubic, mask, geometry);
  const Size output_size = plan.size;
  const auto resized_image = cpu::PlanarImage::from_buffer(planar_buffer_, output_size, image.channel_count);
  cpu::apply_resample(plan.get_source_stage(), image, resized_image, scratch_);
  uint8_t* pixels = pixel_buffer_.reserve(output_size.get_area() * image.channel_count);
  cpu::OutputWriter{.slot = {pixels, DType::uint8, Layout::nhwc}}(resized_image, 0, output_size.height);
  return jpeg::encode_image({pixels, static_cast<ptrdiff_t>(output_size.width) * image.channel_count,
                             image.channel_count, Rect::from_size(output_size)});
}

ImageView Downscaler::downscale_to_pixels(const ImageView& image, IntensityRange range, int max_side,
                                          ImageView& mask, GeometricTargets& geometry) {
  // Bilinear weights are not negative, so the result stays within the range of an integer type.
  const Plan plan = plan_resize(image.region.size(), 1, max_side, Interpolation::bilinear, mask, geometry);
  const auto input_plane = cpu::PlanarImage::from_buffer(input_plane_buffer_, image.region.size(), 1);
  const auto output_plane = cpu::PlanarImage::from_buffer(planar_buffer_, plan.size, 1);
  const int channel_count = image.channel_count;
  const double span = range.high - range.low;
  std::vector<float> row(static_cast<size_t>(image.region.width) * channel_count);
  std::vector<float> values(plan.size.get_area() * channel_count);
  for (int c = 0; c < channel_count; ++c) {
    for (int y = 0; y < image.region.height; ++y) {
      read_samples(image.at(0, y), image.sample_type, row);
      for (int x = 0; x < image.region.width; ++x) {
        const double value = row[x * channel_count + c];
        const bool is_near_range = value >= range.low - span && value <= range.high + span;
        input_plane.get_row(0, y)[x] = static_cast<float>(is_near_range        ? value
                                                          : value > range.high ? range.high
                                                                               : range.low);
      }
    }
    cpu::apply_resample(plan.get_source_stage(), input_plane, output_plane, scratch_);
    for (int y = 0; y < plan.size.height; ++y) {
      for (int x = 0; x < plan.size.width; ++x)
        values[(int64_t{y} * plan.size.width + x) * channel_count + c] = output_plane.get_row(0, y)[x];
    }
  }
  uint8_t* pixels = pixel_buffer_.reserve(values.size() * get_sample_bytes(image.sample_type));
  write_samples(values, image.sample_type, pixels);
  return {pixels, ptrdiff_t{plan.size.width} * image.get_pixel_bytes(), channel_count,
          Rect::from_size(plan.size), image.sample_type};
}

}  // namespace headrace
