#pragma once

#include "image/cuda/pass.hpp"
#include "image/cuda/primitives.hpp"
#include "image/plan/index_mapping.hpp"
#include "image/plan/scalar_pixel_ops.hpp"

// Each overload of `sample_pixel` returns the initial value of output pixel (x, y) for one kind of
// PixelSampler.

namespace headrace::cuda {

using scalar::Rgb;

HEADRACE_DEVICE Rgb operator+(Rgb a, Rgb b) { return {a.r + b.r, a.g + b.g, a.b + b.b}; }
HEADRACE_DEVICE Rgb operator*(Rgb a, float factor) { return {a.r * factor, a.g * factor, a.b * factor}; }

HEADRACE_DEVICE Rgb clamp_pixel(Rgb pixel) {
  return {scalar::clamp_intensity(pixel.r), scalar::clamp_intensity(pixel.g),
          scalar::clamp_intensity(pixel.b)};
}

HEADRACE_DEVICE Rgb load_texel(const Texel* address) {
  const Texel texel = *address;
  return {texel.r, texel.g, texel.b};
}

/// A view of an image in the scratch buffer.
struct ScratchImage {
  const Texel* data;
  Size size;

  constexpr const Texel* get_address(int x, int y) const { return data + (y * size.width + x); }
  constexpr int get_pixel_stride() const { return 1; }
  HEADRACE_DEVICE Rgb read_pixel(const Texel* address) const { return load_texel(address); }
};

/// Reads pixels of a Bitmap. If `IsRgb` is true, the bitmap must have three channels.
template <bool IsRgb>
struct BitmapReader {
  Bitmap bitmap;

  constexpr const uint8_t* get_address(int x, int y) const {
    return bitmap.data + (bitmap.offset + int64_t{x} * bitmap.step_x + int64_t{y} * bitmap.step_y);
  }
  constexpr int get_pixel_stride() const { return bitmap.step_x; }
  HEADRACE_DEVICE Rgb read_pixel(const uint8_t* address) const {
    const int channel_stride = IsRgb || bitmap.channel_count == 3 ? 1 : 0;
    return {static_cast<float>(address[0]), static_cast<float>(address[channel_stride]),
            static_cast<float>(address[2 * channel_stride])};
  }
};

/// Filters both axes at once. This needs at most twice the arithmetic of two separable passes, and no
/// intermediate image.
template <class Image>
HEADRACE_DEVICE Rgb sample_pixel(const Resample& stage, const Image& input, int x, int y) {
  const FilterTaps taps_x = compute_taps(stage, stage.x, x);
  const FilterTaps taps_y = compute_taps(stage, stage.y, y);
  // Only the bicubic filter overshoots.
  const bool needs_clamp = stage.clamp_output && stage.interpolation == Interpolation::bicubic;
  Rgb sum{};
  float weight_sum_y = 0;
  float weight_sum_x = 0;
  for (int j = 0; j < taps_y.count; ++j) {
    const auto* row_start = input.get_address(taps_x.first, taps_y.first + j);
    Rgb row{};
    weight_sum_x = 0;
    for (int i = 0; i < taps_x.count; ++i) {
      const float weight = compute_tap_weight(stage, taps_x, i);
      row = row + input.read_pixel(row_start + i * input.get_pixel_stride()) * weight;
      weight_sum_x += weight;
    }
    if (needs_clamp) row = clamp_pixel(row * (1 / weight_sum_x)) * weight_sum_x;
    const float weight = compute_tap_weight(stage, taps_y, j);
    sum = sum + row * weight;
    weight_sum_y += weight;
  }
  sum = sum * (1 / (weight_sum_x * weight_sum_y));
  return needs_clamp ? clamp_pixel(sum) : sum;
}

HEADRACE_DEVICE Rgb sample_pixel(Copy /*stage*/, const ScratchImage& input, int x, int y) {
  return load_texel(input.get_address(x, y));
}

HEADRACE_DEVICE Rgb sample_pixel(const CropPadFlip& stage, const ScratchImage& input, int x, int y) {
  const int column = get_source_column(stage, input.size, x);
  const int row = get_source_row(stage, input.size, y);
  return column < 0 || row < 0 ? Rgb{stage.fill[0], stage.fill[1], stage.fill[2]}
                               : load_texel(input.get_address(column, row));
}

template <float Texel::* Channel>
struct ChannelReader {
  ScratchImage input;

  constexpr float operator()(float x, float y) const {
    return input.get_address(static_cast<int>(x), static_cast<int>(y))->*Channel;
  }
};

HEADRACE_DEVICE Rgb sample_pixel(const Warp& stage, const ScratchImage& input, int x, int y) {
  const scalar::Point point = scalar::warp_point(stage, static_cast<float>(x), static_cast<float>(y));
  return {
      scalar::sample_warped_value(stage, point, input.size, stage.fill[0], ChannelReader<&Texel::r>{input}),
      scalar::sample_warped_value(stage, point, input.size, stage.fill[1], ChannelReader<&Texel::g>{input}),
      scalar::sample_warped_value(stage, point, input.size, stage.fill[2], ChannelReader<&Texel::b>{input})};
}

/// Takes `stage` by pointer, because a dynamically indexed copy would not fit in registers.
HEADRACE_DEVICE Rgb sample_pixel(const MosaicTiles* stage, const Texel* scratch, int x, int y) {
  for (int i = 0; i < Mosaic::max_tile_count; ++i) {
    const Rect area = stage->areas[i];
    if (area.contains(x, y))
      return clamp_pixel(load_texel(
          ScratchImage{scratch + stage->image_offsets[i], area.size()}.get_address(x - area.x, y - area.y)));
  }
  return clamp_pixel({stage->fill[0], stage->fill[1], stage->fill[2]});
}

/// A Convolve and the address of its weights.
struct Convolution {
  Convolve axis;
  const float* weights;
};

HEADRACE_DEVICE Rgb sample_pixel(const Convolution& stage, const ScratchImage& input, int x, int y) {
  const int radius = stage.axis.radius;
  const int position = stage.axis.is_horizontal ? x : y;
  const int length = stage.axis.is_horizontal ? input.size.width : input.size.height;
  const int stride = stage.axis.is_horizontal ? 1 : input.size.width;
  const Texel* center = input.get_address(x, y);
  Rgb sum = load_texel(center) * stage.weights[0];
  for (int k = 1; k <= radius; ++k) {
    // One reflection is nearly always enough, and needs no division.
    const int previous_position =
        radius < length ? abs(position - k) : get_padded_index(position - k, length, PaddingMode::reflect);
    const int next_position = radius < length ? length - 1 - abs(length - 1 - position - k)
                                              : get_padded_index(position + k, length, PaddingMode::reflect);
    sum = sum + (load_texel(center + (previous_position - position) * stride) +
                 load_texel(center + (next_position - position) * stride)) *
                    stage.weights[k];
  }
  return sum;
}

HEADRACE_DEVICE Rgb sample_pixel(const Sharpen& stage, const ScratchImage& input, int x, int y) {
  const Rgb center = load_texel(input.get_address(x, y));
  if (x == 0 || y == 0 || x == input.size.width - 1 || y == input.size.height - 1) return clamp_pixel(center);
  Rgb neighborhood_sum{};
  for (int i = 0; i < 9; ++i)
    neighborhood_sum = neighborhood_sum + load_texel(input.get_address(x - 1 + i % 3, y - 1 + i / 3));
  return {scalar::sharpen_value(center.r, neighborhood_sum.r, stage.factor),
          scalar::sharpen_value(center.g, neighborhood_sum.g, stage.factor),
          scalar::sharpen_value(center.b, neighborhood_sum.b, stage.factor)};
}

}  // namespace headrace::cuda
