// Conversions to and from PackedImage, and the fast bilinear warp that reads it.

#include "image/cpu/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/cpu/packed_image.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::HWY_NAMESPACE {
namespace {

#include "image/cpu/simd_types.inc"
// This comes second, because it uses the vector types above.
#include "image/cpu/packed_image.inc"

// The number of pixels that pass through the warp's three loops together, so that they stay in the L1 cache.
constexpr int chunk_length = 256;

// Gather instructions take several cycles per lane. A scalar copy of two adjacent pixels takes less than one.
HWY_INLINE void fetch_pairs(const PackedImage& in, const int32_t* HWY_RESTRICT offsets, int pixel_count,
                            int32_t* HWY_RESTRICT upper_pairs, int32_t* HWY_RESTRICT lower_pairs) {
  const int32_t* first_row = in.get_row(0);
  const int32_t* second_row = in.get_row(1);
  for (ptrdiff_t start = 0; start < pixel_count; start += lane_count) {
#pragma GCC unroll 16
    for (ptrdiff_t i = start; i < start + lane_count; ++i) {
      std::memcpy(upper_pairs + 2 * i, first_row + offsets[i], 2 * sizeof(int32_t));
      std::memcpy(lower_pairs + 2 * i, second_row + offsets[i], 2 * sizeof(int32_t));
    }
  }
}

template <int ChannelCount>
HWY_INLINE void split_pairs(const int32_t* pairs, Rgb& left, Rgb& right) {
  const VI low = hn::Load(DI(), pairs);
  const VI high = hn::Load(DI(), pairs + lane_count);
  left = unpack_fields<ChannelCount>(hn::ConcatEven(DI(), high, low));
  right = unpack_fields<ChannelCount>(hn::ConcatOdd(DI(), high, low));
}

template <int ChannelCount>
void warp_channels(const Warp stage, const PackedImage in, const PlanarImage out, int top) {
  HWY_ALIGN int32_t offsets[chunk_length];
  HWY_ALIGN int32_t upper_pairs[2 * chunk_length];
  HWY_ALIGN int32_t lower_pairs[2 * chunk_length];
  std::array<float, 3> fill{};
  for (int c = 0; c < 3; ++c) fill[c] = stage.fill[c] * field_scales<ChannelCount>[c];
  const VI stride = hn::Set(DI(), static_cast<int32_t>(in.stride));
  for (int y = 0; y < out.size.height; ++y) {
    const V row = splat(static_cast<float>(top + y));
    for (int start = 0; start < out.size.width; start += chunk_length) {
      const int pixel_count = std::min(chunk_length, out.size.width - start);
      const V first_columns = hn::Iota(D(), 0) + splat(static_cast<float>(start));
      V column = first_columns;
      for (int i = 0; i < pixel_count; i += lane_count, column = column + splat(lane_count)) {
        const Point position = warp_point(stage, column, row);
        hn::Store(hn::NearestInt(get_first_tap(position.y, in.size.height)) * stride +
                      hn::NearestInt(get_first_tap(position.x, in.size.width)),
                  DI(), offsets + i);
      }
      fetch_pairs(in, offsets, pixel_count, upper_pairs, lower_pairs);
      column = first_columns;
      for (int i = 0; i < pixel_count; i += lane_count, column = column + splat(lane_count)) {
        const BilinearWeights weights =
            compute_bilinear_weights(stage, warp_point(stage, column, row), in.size);
        Rgb upper_left, upper_right, lower_left, lower_right;
        split_pairs<ChannelCount>(upper_pairs + 2 * i, upper_left, upper_right);
        split_pairs<ChannelCount>(lower_pairs + 2 * i, lower_left, lower_right);
        const Rgb sum{
            interpolate_bilinear(weights, upper_left.r, upper_right.r, lower_left.r, lower_right.r, fill[0]),
            interpolate_bilinear(weights, upper_left.g, upper_right.g, lower_left.g, lower_right.g, fill[1]),
            interpolate_bilinear(weights, upper_left.b, upper_right.b, lower_left.b, lower_right.b, fill[2])};
        store_pixel<ChannelCount>(to_intensities<ChannelCount>(sum), out.get_row(0, y) + start + i,
                                  out.get_plane_stride());
      }
    }
  }
}

void warp_packed_image(const Warp& stage, const PackedImage& in, const PlanarImage& out, int top) {
  (in.channel_count == 1 ? warp_channels<1> : warp_channels<3>)(stage, in, out, top);
}

template <int ChannelCount>
bool pack_channels(const PlanarImage in, const PackedImage out) {
  const ptrdiff_t plane_stride = ChannelCount == 3 ? in.get_plane_stride() : 0;
  V max_clamp_error = splat(0);
  for (int y = 0; y < in.size.height; ++y) {
    for (int x = 0; x < in.size.width; x += lane_count) {
      const float* source = in.get_row(0, y) + x;
      const Rgb pixel{load_vector(source), load_vector(source + plane_stride),
                      load_vector(source + 2 * plane_stride)};
      const Rgb clamped_pixel = clamp_pixel(pixel);
      const V clamp_error =
          Abs(pixel.r - clamped_pixel.r) + Abs(pixel.g - clamped_pixel.g) + Abs(pixel.b - clamped_pixel.b);
      max_clamp_error =
          Max(max_clamp_error, x + lane_count <= in.size.width
                                   ? clamp_error
                                   : hn::IfThenElseZero(hn::FirstN(D(), in.size.width - x), clamp_error));
      hn::StoreU(pack_pixel<ChannelCount>(clamped_pixel), DI(), out.get_row(y) + x);
    }
  }
  // The tolerance allows for rounding errors, which can leave white slightly above 255.
  return hn::AllTrue(D(), max_clamp_error < splat(0.01F));
}

bool pack_floats(const PlanarImage& in, const PackedImage& out) {
  return (in.channel_count == 1 ? pack_channels<1> : pack_channels<3>)(in, out);
}

template <int ChannelCount>
HWY_INLINE VI load_packed_pixels(const uint8_t* bytes) {
  const hn::Rebind<uint8_t, D> tag;
  if constexpr (ChannelCount == 1)
    return hn::BitCast(DI(), hn::ConvertTo(D(), hn::PromoteTo(DI(), hn::LoadU(tag, bytes))));
  hn::Vec<decltype(tag)> r, g, b;
  hn::LoadInterleaved3(tag, bytes, r, g, b);
  return hn::Or3(hn::ShiftLeft<2>(hn::PromoteTo(DI(), r)), hn::ShiftLeft<12>(hn::PromoteTo(DI(), g)),
                 hn::ShiftLeft<22>(hn::PromoteTo(DI(), b)));
}

template <int ChannelCount>
void pack_byte_channels(const ImageView in, const PackedImage out) {
  const int vectorized_width = out.size.width / lane_count * lane_count;
  // The last pixels of a row are copied here, to avoid reading beyond the row.
  std::array<uint8_t, 4 * max_lane_count> tail{};
  for (int y = 0; y < out.size.height; ++y) {
    const uint8_t* source = in.data + y * in.stride;
    std::memcpy(tail.data(), source + vectorized_width * ChannelCount,
                (out.size.width - vectorized_width) * ChannelCount);
    for (int x = 0; x < out.size.width; x += lane_count)
      hn::StoreU(
          load_packed_pixels<ChannelCount>(x < vectorized_width ? source + x * ChannelCount : tail.data()),
          DI(), out.get_row(y) + x);
  }
}

void pack_bytes(const ImageView& in, const PackedImage& out) {
  (in.channel_count == 1 ? pack_byte_channels<1> : pack_byte_channels<3>)(in, out);
}

template <int ChannelCount>
void unpack_channels(const PackedImage in, const PlanarImage out) {
  for (int y = 0; y < in.size.height; ++y) {
    for (int x = 0; x < in.size.width; x += lane_count) {
      store_pixel<ChannelCount>(
          to_intensities<ChannelCount>(unpack_fields<ChannelCount>(hn::LoadU(DI(), in.get_row(y) + x))),
          out.get_row(0, y) + x, out.get_plane_stride());
    }
  }
}

void unpack_to_floats(const PackedImage& in, const PlanarImage& out) {
  (in.channel_count == 1 ? unpack_channels<1> : unpack_channels<3>)(in, out);
}

void fill_uncovered_pixels(std::span<const Tile* const> tiles, const ChannelArray& fill,
                           const PackedImage& out) {
  const Rgb color = clamp_pixel({splat(fill[0]), splat(fill[1]), splat(fill[2])});
  const VI word = out.channel_count == 1 ? pack_pixel<1>(color) : pack_pixel<3>(color);
  for (int y = 0; y < out.size.height; ++y) {
    int32_t* row = out.get_row(y);
    int x = 0;
    const auto fill_until = [&](int end) HWY_ATTR {
      for (; x + lane_count <= end; x += lane_count) hn::StoreU(word, DI(), row + x);
      std::fill(row + x, row + end, hn::GetLane(word));
    };
    for (const Tile* tile : tiles) {
      if (!tile->get_rect().contains(tile->x, y)) continue;
      fill_until(tile->x);
      x = tile->get_rect().get_right();
    }
    fill_until(out.size.width);
  }
}

}  // namespace
}  // namespace headrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::cpu {

HWY_EXPORT(warp_packed_image);
void apply_warp(const Warp& stage, const PackedImage& in, const PlanarImage& out, int top) {
  HWY_DYNAMIC_DISPATCH(warp_packed_image)(stage, in, out, top);
}

HWY_EXPORT(pack_floats);
bool pack_image(const PlanarImage& in, const PackedImage& out) {
  return HWY_DYNAMIC_DISPATCH(pack_floats)(in, out);
}

HWY_EXPORT(pack_bytes);
void pack_image(const ImageView& in, const PackedImage& out) { HWY_DYNAMIC_DISPATCH(pack_bytes)(in, out); }

HWY_EXPORT(unpack_to_floats);
void unpack_image(const PackedImage& in, const PlanarImage& out) {
  HWY_DYNAMIC_DISPATCH(unpack_to_floats)(in, out);
}

HWY_EXPORT(fill_uncovered_pixels);
void fill_background(std::span<const Tile* const> tiles, const ChannelArray& fill, const PackedImage& out) {
  HWY_DYNAMIC_DISPATCH(fill_uncovered_pixels)(tiles, fill, out);
}

}  // namespace headrace::cpu
#endif
