// Kernels for the geometric stages that need no filter table.

#include "image/cpu/kernels.hpp"
#include "image/plan/index_mapping.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/cpu/warp.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::HWY_NAMESPACE {
namespace {

#include "image/cpu/simd_types.inc"

struct PlaneReader {
  const float* data;
  int32_t stride;

  HWY_INLINE V operator()(V x, V y) const {
    return hn::GatherIndex(D(), data, hn::NearestInt(y) * hn::Set(DI(), stride) + hn::NearestInt(x));
  }
};

// If `ChannelCount` is 0, the run-time channel count is used.
template <int ChannelCount>
void warp_channels(const Warp stage, const PlanarImage in, const PlanarImage out, const Displace* displace) {
  for (int y = 0; y < out.size.height; ++y) {
    for (int x = 0; x < out.size.width; x += lane_count) {
      const Point position = locate_warp_input(stage, displace, x, y);
#pragma GCC unroll 3
      for (int c = 0; c < (ChannelCount != 0 ? ChannelCount : in.channel_count); ++c) {
        const PlaneReader reader{in.get_row(c), static_cast<int32_t>(in.get_row_stride())};
        store_vector(sample_warped_value(stage, position, in.size, stage.fill[c], reader),
                     out.get_row(c, y) + x);
      }
    }
  }
}

void warp_image(const Warp& stage, const PlanarImage& in, const PlanarImage& out, const Displace* displace) {
  (in.channel_count == 1   ? warp_channels<1>
   : in.channel_count == 3 ? warp_channels<3>
                           : warp_channels<0>)(stage, in, out, displace);
}

// Fills [begin, end) of `row`, and may overwrite up to one vector beyond `end`.
HWY_INLINE void fill_row(float* row, int begin, int end, float value) {
  for (int x = begin; x < end; x += lane_count) store_vector(splat(value), row + x);
}

void crop_pad_flip_image(const CropPadFlip& stage, const PlanarImage& in, const PlanarImage& out) {
  // Output columns [begin, end) are inside the image, and are copied one vector at a time.
  const int width = out.size.width;
  const int left_padding = std::clamp(-stage.window.x, 0, width);
  const int right_padding = std::clamp(stage.window.get_right() - in.size.width, 0, width - left_padding);
  const int begin = stage.flip_x ? right_padding : left_padding;
  const int inner_width = width - left_padding - right_padding;
  const int end = begin + (inner_width >= lane_count ? inner_width : 0);
  // The other columns up to `gather_end` are gathered individually, unless they take the fill value.
  const bool is_constant_padding = stage.padding_mode == PaddingMode::constant;
  const int gather_end = is_constant_padding ? begin + inner_width : width;
  const int source_start = get_source_column(stage, in.size, begin);
  for (int c = 0; c < in.channel_count; ++c) {
    for (int y = 0; y < out.size.height; ++y) {
      float* output_row = out.get_row(c, y);
      const int source_y = get_source_row(stage, in.size, y);
      if (source_y < 0) {
        fill_row(output_row, 0, width, stage.fill[c]);
        continue;
      }
      if (is_constant_padding) fill_row(output_row, 0, begin, stage.fill[c]);
      const float* input_row = in.get_row(c, source_y);
      for (int next_i = 0; next_i < end - begin; next_i += lane_count) {
        // The last vector overlaps the previous one.
        const int i = std::min(next_i, inner_width - lane_count);
        store_vector(stage.flip_x
                         ? hn::Reverse(D(), load_vector(input_row + source_start - i - (lane_count - 1)))
                         : load_vector(input_row + source_start + i),
                     output_row + begin + i);
      }
      for (int x = is_constant_padding || begin == 0 ? end : 0; x < gather_end;
           x = x + 1 == begin ? end : x + 1)
        output_row[x] = input_row[get_source_column(stage, in.size, x)];
      fill_row(output_row, gather_end, width, stage.fill[c]);
    }
  }
}

}  // namespace
}  // namespace headrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::cpu {

HWY_EXPORT(warp_image);
void apply_warp(const Warp& stage, const PlanarImage& in, const PlanarImage& out) {
  HWY_DYNAMIC_DISPATCH(warp_image)(stage, in, out, nullptr);
}

void apply_displacement(const Displace& stage, const PlanarImage& in, const PlanarImage& out) {
  HWY_DYNAMIC_DISPATCH(warp_image)(stage.warp, in, out, &stage);
}

HWY_EXPORT(crop_pad_flip_image);
void apply_crop_pad_flip(const CropPadFlip& stage, const PlanarImage& in, const PlanarImage& out) {
  HWY_DYNAMIC_DISPATCH(crop_pad_flip_image)(stage, in, out);
}

}  // namespace headrace::cpu
#endif
