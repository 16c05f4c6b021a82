// The fast bicubic warp, which reads a PackedImage.

#include "image/cpu/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/cpu/bicubic_warp.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::HWY_NAMESPACE {
namespace {

#include "image/cpu/simd_types.inc"
// This comes second, because it uses the vector types above.
#include "image/cpu/packed_image.inc"

// The pixels of a chunk are all fetched before any is filtered, so that the stores have completed by then.
constexpr int chunk_length = 64;

HWY_INLINE Rgb add_weighted(Rgb sum, Rgb pixel, V weight) {
  return {MulAdd(pixel.r, weight, sum.r), MulAdd(pixel.g, weight, sum.g), MulAdd(pixel.b, weight, sum.b)};
}

// `quads` holds four adjacent packed pixels for each lane.
template <int ChannelCount>
HWY_INLINE Rgb filter_row(const int32_t* quads, const CubicTaps& taps) {
  VI words[4];
  hn::LoadInterleaved4(DI(), quads, words[0], words[1], words[2], words[3]);
  Rgb sum{splat(0), splat(0), splat(0)};
#pragma GCC unroll 4
  for (int tap = 0; tap < 4; ++tap)
    sum = add_weighted(sum, unpack_fields<ChannelCount>(words[tap]), taps.weights[tap]);
  return sum;
}

// `in` has two more valid pixels on each side.
template <int ChannelCount>
void warp_channels(const Warp stage, const PackedImage in, const PlanarImage out) {
  CubicTaps x_taps[chunk_length / lane_count];
  CubicTaps y_taps[chunk_length / lane_count];
  HWY_ALIGN int32_t offsets[chunk_length];
  HWY_ALIGN int32_t quads[4][4 * chunk_length];
  const VI stride = hn::Set(DI(), static_cast<int32_t>(in.stride));
  for (int y = 0; y < out.size.height; ++y) {
    for (int start = 0; start < out.size.width; start += chunk_length) {
      const int vector_count = (std::min(chunk_length, out.size.width - start) + lane_count - 1) / lane_count;
      for (int v = 0; v < vector_count; ++v) {
        const V column = hn::Iota(D(), 0) + splat(static_cast<float>(start + v * lane_count));
        const Point position = warp_point(stage, column, splat(static_cast<float>(y)));
        x_taps[v] = compute_cubic_taps(position.x, in.size.width);
        y_taps[v] = compute_cubic_taps(position.y, in.size.height);
        hn::Store(hn::NearestInt(y_taps[v].first_index) * stride + hn::NearestInt(x_taps[v].first_index),
                  DI(), offsets + v * lane_count);
      }
      for (ptrdiff_t i = 0; i < vector_count * lane_count; ++i) {
#pragma GCC unroll 4
        for (int row = 0; row < 4; ++row)
          std::memcpy(quads[row] + 4 * i, in.get_row(row) + offsets[i], 4 * sizeof(int32_t));
      }
      for (int v = 0; v < vector_count; ++v) {
        Rgb sum{splat(0), splat(0), splat(0)};
#pragma GCC unroll 4
        for (int row = 0; row < 4; ++row)
          sum = add_weighted(sum, filter_row<ChannelCount>(quads[row] + 4 * v * lane_count, x_taps[v]),
                             y_taps[v].weights[row]);
        const Rgb pixel = clamp_pixel(to_intensities<ChannelCount>(sum));
        const auto is_outside = x_taps[v].coverage * y_taps[v].coverage == splat(0);
        store_pixel<ChannelCount>({IfThenElse(is_outside, splat(stage.fill[0]), pixel.r),
                                   IfThenElse(is_outside, splat(stage.fill[1]), pixel.g),
                                   IfThenElse(is_outside, splat(stage.fill[2]), pixel.b)},
                                  out.get_row(0, y) + start + v * lane_count, out.get_plane_stride());
      }
    }
  }
}

void warp_padded_image(const Warp& stage, const PackedImage& in, const PlanarImage& out) {
  (in.channel_count == 1 ? warp_channels<1> : warp_channels<3>)(stage, in, out);
}

}  // namespace
}  // namespace headrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::cpu {

HWY_EXPORT(warp_padded_image);
bool try_apply_bicubic_warp(const Warp& stage, const PlanarImage& in, const PlanarImage& out,
                            Buffer& buffer) {
  constexpr int margin = 2;
  const auto [width, height] = in.size;
  const PackedImage image =
      PackedImage::from_buffer(buffer, {width + 2 * margin, height + 2 * margin}, in.channel_count)
          .get_window({margin, margin, width, height});
  if (!pack_image(in, image)) return false;
  for (int y = 0; y < height; ++y) {
    int32_t* row = image.get_row(y);
    std::fill_n(row - margin, margin, row[0]);
    std::fill_n(row + width, margin, row[width - 1]);
  }
  for (int distance = 1; distance <= margin; ++distance) {
    std::copy_n(image.get_row(0) - margin, width + 2 * margin, image.get_row(-distance) - margin);
    std::copy_n(image.get_row(height - 1) - margin, width + 2 * margin,
                image.get_row(height - 1 + distance) - margin);
  }
  HWY_DYNAMIC_DISPATCH(warp_padded_image)(stage, image, out);
  return true;
}

}  // namespace headrace::cpu
#endif
