#include "image/codecs/jpeg/reconstruction_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/codecs/jpeg/reconstruction_kernels.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::jpeg::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using D16 = hn::CappedTag<int16_t, max_sample_lane_count>;
using D32 = hn::Repartition<int32_t, D16>;
using V16 = hn::Vec<D16>;
using V32 = hn::Vec<D32>;
constexpr int lane_count = hn::MaxLanes(D16());

HWY_INLINE V16 splat(int16_t value) { return hn::Set(D16(), value); }
HWY_INLINE V16 load_samples(const int16_t* samples) { return hn::LoadU(D16(), samples); }

// Returns the weighted sum of each pair of adjacent lanes.
HWY_INLINE V32 sum_pairs(V16 pairs, int first_weight, int second_weight) {
  const V16 weights = hn::BitCast(D16(), hn::Set(D32(), second_weight * 65536 + (first_weight & 0xffff)));
  V32 other_sum = hn::Zero(D32());
  const V32 sum = hn::ReorderWidenMulAccumulate(D32(), pairs, weights, hn::Zero(D32()), other_sum);
  return hn::RearrangeToOddPlusEven(sum, other_sum);
}

// Computes an 8-point IDCT with 13-bit constants, and adds the rounding term of a right shift by `Shift`.
template <int Shift>
HWY_INLINE void transform_pairs(const V16* pairs, V32* out) {
  const V32 rounding_term = hn::Set(D32(), 1 << (Shift - 1));
  const V32 sum = sum_pairs(pairs[0], 8192, 8192) + rounding_term;
  const V32 difference = sum_pairs(pairs[0], 8192, -8192) + rounding_term;
  const V32 outer_term = sum_pairs(pairs[1], 10703, 4433);
  const V32 inner_term = sum_pairs(pairs[1], 4433, -10704);
  const auto write_outputs = [&](int index, V32 even_term, V32 odd_term) {
    out[index] = even_term + odd_term;
    out[7 - index] = even_term - odd_term;
  };
  write_outputs(0, sum + outer_term, sum_pairs(pairs[2], 11363, 9633) + sum_pairs(pairs[3], 6437, 2260));
  write_outputs(3, sum - outer_term, sum_pairs(pairs[2], 2260, -6436) + sum_pairs(pairs[3], 9633, -11363));
  write_outputs(1, difference + inner_term,
                sum_pairs(pairs[2], 9633, -2259) + sum_pairs(pairs[3], -11362, -6436));
  write_outputs(2, difference - inner_term,
                sum_pairs(pairs[2], 6437, -11362) + sum_pairs(pairs[3], 2261, 9633));
}

// Transposes the 4x4 pairs in each 128-bit lane of four vectors.
HWY_INLINE void transpose_pairs(V16* vectors) {
  const hn::Repartition<int64_t, D16> d64;
  hn::Vec<decltype(d64)> halves[4];
#pragma GCC unroll 2
  for (int index = 0; index < 4; index += 2) {
    const V32 first = hn::BitCast(D32(), vectors[index]);
    const V32 second = hn::BitCast(D32(), vectors[index + 1]);
    halves[index] = hn::BitCast(d64, hn::InterleaveLower(D32(), first, second));
    halves[index + 1] = hn::BitCast(d64, hn::InterleaveUpper(D32(), first, second));
  }
#pragma GCC unroll 2
  for (int index = 0; index < 2; ++index) {
    vectors[2 * index] = hn::BitCast(D16(), hn::InterleaveLower(d64, halves[index], halves[index + 2]));
    vectors[2 * index + 1] = hn::BitCast(D16(), hn::InterleaveUpper(d64, halves[index], halves[index + 2]));
  }
}

void transform_blocks(int16_t* coefficients, const int16_t* quantizers, int width, int16_t* samples,
                      ptrdiff_t stride) {
  for (int x = 0; x < width; x += lane_count) {
    int16_t* blocks = coefficients + get_block_offset(x);
    V16 pairs[4];
    V32 sums[2][8];
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half) {
#pragma GCC unroll 4
      for (int index = 0; index < 4; ++index) {
        const int offset = (2 * index + half) * max_sample_lane_count;
        pairs[index] = load_samples(blocks + offset) * load_samples(quantizers + offset);
        hn::StoreU(splat(0), D16(), blocks + offset);
      }
      transform_pairs<11>(pairs, sums[half]);
    }
#pragma GCC unroll 2
    for (int top = 0; top < 8; top += 4) {
#pragma GCC unroll 4
      for (int y = 0; y < 4; ++y)
        pairs[y] = hn::ReorderDemote2To(D16(), hn::ShiftRight<11>(sums[0][top + y]),
                                        hn::ShiftRight<11>(sums[1][top + y]));
      transpose_pairs(pairs);
      V32 columns[8];
      transform_pairs<18>(pairs, columns);
#pragma GCC unroll 4
      for (int index = 0; index < 4; ++index) {
        pairs[index] =
            hn::ShiftRight<2>(hn::OddEven(hn::BitCast(D16(), columns[2 * index + 1]),
                                          hn::BitCast(D16(), hn::ShiftRight<16>(columns[2 * index]))));
      }
      transpose_pairs(pairs);
#pragma GCC unroll 4
      for (int y = 0; y < 4; ++y)
        hn::StoreU(hn::Clamp(pairs[y], splat(-128), splat(127)), D16(), samples + (top + y) * stride + x);
    }
  }
}

void upsample_samples(const int16_t* row, const int16_t* far_row, int width, int16_t* out) {
  const V16 even_bias = splat(far_row != nullptr ? 8 : 4);
  const V16 odd_bias = splat(far_row != nullptr ? 7 : 8);
  const int16_t* blended_row = far_row != nullptr ? far_row : row;
  const auto sum_column = [&](int x) {
    return load_samples(row + x) * splat(3) + load_samples(blended_row + x);
  };
  for (int x = 0; x < width; x += lane_count) {
    const V16 center = sum_column(x) * splat(3);
    hn::StoreInterleaved2(hn::ShiftRight<4>(center + sum_column(x - 1) + even_bias),
                          hn::ShiftRight<4>(center + sum_column(x + 1) + odd_bias), D16(), out + 2 * x);
  }
}

void convert_samples(const std::array<const int16_t*, 3>& rows, int width, uint8_t* out) {
  const hn::Rebind<uint8_t, D16> byte_tag;
  const auto [luma_row, cb_row, cr_row] = rows;
  for (int x = 0; x < width; x += lane_count) {
    const V16 luma = load_samples(luma_row + x) + splat(128);
    if (cb_row == nullptr) {
      hn::StoreU(hn::DemoteTo(byte_tag, luma), byte_tag, out + x);
      continue;
    }
    const V16 cb = load_samples(cb_row + x);
    const V16 cr = load_samples(cr_row + x);
    // The integer part of each factor is added separately, so that the rest fits in 16 bits.
    const auto compute_green_term = [](V16 pairs) {
      return hn::ShiftRight<16>(sum_pairs(pairs, -22554, 18734) + hn::Set(D32(), 32768));
    };
    const V16 green_term = hn::ReorderDemote2To(D16(), compute_green_term(hn::InterleaveLower(D16(), cb, cr)),
                                                compute_green_term(hn::InterleaveUpper(D16(), cb, cr)));
    hn::StoreInterleaved3(hn::DemoteTo(byte_tag, luma + cr + hn::MulFixedPoint15(cr, splat(13173))),
                          hn::DemoteTo(byte_tag, luma - cr + green_term),
                          hn::DemoteTo(byte_tag, luma + cb + hn::MulFixedPoint15(cb, splat(25297))), byte_tag,
                          out + 3 * x);
  }
}

}  // namespace
}  // namespace headrace::jpeg::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::jpeg {

HWY_EXPORT(transform_blocks);
void apply_idct(int16_t* coefficients, const int16_t* quantizers, int width, int16_t* samples,
                ptrdiff_t stride) {
  HWY_DYNAMIC_DISPATCH(transform_blocks)(coefficients, quantizers, width, samples, stride);
}

HWY_EXPORT(upsample_samples);
void upsample_row(const int16_t* row, const int16_t* far_row, int width, int16_t* out) {
  HWY_DYNAMIC_DISPATCH(upsample_samples)(row, far_row, width, out);
}

HWY_EXPORT(convert_samples);
void convert_row(const std::array<const int16_t*, 3>& rows, int width, uint8_t* out) {
  HWY_DYNAMIC_DISPATCH(convert_samples)(rows, width, out);
}

}  // namespace headrace::jpeg
#endif
