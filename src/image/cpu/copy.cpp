// Crops and flips without resizing, and converts bytes to floats.

#include "image/cpu/kernels.hpp"
#include "image/plan/index_mapping.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/cpu/copy.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::HWY_NAMESPACE {
namespace {

#include "image/cpu/simd_types.inc"

template <int ChannelCount, bool Flip>
void copy_rows(const Resample& stage, const ImageView& in, const PlanarImage out, int top) {
  const hn::Rebind<uint8_t, D> byte_tag;
  const int width = out.size.width;
  const ptrdiff_t plane_stride = out.get_plane_stride();
  for (int y = 0; y < out.size.height; ++y) {
    const uint8_t* input_row =
        in.at(stage.x.start + stage.x.offset, stage.y.start + get_resized_index(stage.y, top + y));
    float* row = out.get_row(0, y);
    for (int next_x = 0; next_x < width; next_x += lane_count) {
      // The last vector overlaps the previous one, to avoid reading beyond the end of the row.
      const int x = std::min(next_x, width - lane_count);
      hn::Vec<decltype(byte_tag)> intensities[3];
      if constexpr (ChannelCount == 3) {
        hn::LoadInterleaved3(byte_tag, input_row + 3 * x, intensities[0], intensities[1], intensities[2]);
      } else {
        intensities[0] = hn::LoadU(byte_tag, input_row + x);
      }
#pragma GCC unroll 3
      for (int c = 0; c < ChannelCount; ++c) {
        const V values = hn::ConvertTo(D(), hn::PromoteTo(DI(), intensities[c]));
        store_vector(Flip ? hn::Reverse(D(), values) : values,
                     row + c * plane_stride + (Flip ? width - lane_count - x : x));
      }
    }
  }
}

void convert_bytes(const Resample& stage, const ImageView& in, const PlanarImage& out, int top) {
  constexpr std::array copy_kernels{copy_rows<1, false>, copy_rows<1, true>, copy_rows<3, false>,
                                    copy_rows<3, true>};
  copy_kernels[(in.channel_count == 3 ? 2 : 0) + (stage.x.is_flipped ? 1 : 0)](stage, in, out, top);
}

}  // namespace
}  // namespace headrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::cpu {

HWY_EXPORT(convert_bytes);
void copy_region(const Resample& stage, const ImageView& in, const PlanarImage& out, int top) {
  HWY_DYNAMIC_DISPATCH(convert_bytes)(stage, in, out, top);
}

}  // namespace headrace::cpu
#endif
