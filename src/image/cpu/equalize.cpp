// Histogram equalization. It operates on bytes, because float gathers are several times slower.

#include "image/cpu/kernels.hpp"
#include "image/plan/scalar_pixel_ops.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/cpu/equalize.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::HWY_NAMESPACE {
namespace {

#include "image/cpu/simd_types.inc"

using ByteTag = hn::Rebind<uint8_t, D>;
using LookupTable = std::array<uint8_t, 256>;

// The number of pixels that are converted to bytes at a time, so that they stay in the L1 cache.
constexpr int chunk_length = 1024;
using ByteChunk = std::array<uint8_t, chunk_length>;

// DemoteTo saturates, which also turns NaNs in the padding into valid indices.
HWY_INLINE void convert_to_bytes(const float* source, int pixel_count, ByteChunk& chunk) {
  for (int i = 0; i < pixel_count; i += lane_count)
    hn::StoreU(hn::DemoteTo(ByteTag(), hn::NearestInt(load_vector(source + i))), ByteTag(), &chunk[i]);
}

LookupTable compute_equalize_lut(const PlanarImage& image) {
  // Adjacent pixels are often equal, and separate histograms avoid dependencies between their increments.
  constexpr int histogram_count = 8;
  // The 16 padding bins avoid cache set conflicts between the histograms.
  std::array<std::array<int, 256 + 16>, histogram_count> histograms{};
  HWY_ALIGN_MAX ByteChunk chunk;
  for (int y = 0; y < image.size.height; ++y) {
    for (int x = 0; x < image.size.width; x += chunk_length) {
      const int pixel_count = std::min(chunk_length, image.size.width - x);
      convert_to_bytes(image.get_row(0, y) + x, pixel_count, chunk);
      int i = 0;
      for (; i + histogram_count <= pixel_count; i += histogram_count) {
#pragma GCC unroll 8
        for (int k = 0; k < histogram_count; ++k) ++histograms[k][chunk[i + k]];
      }
      for (; i < pixel_count; ++i) ++histograms[0][chunk[i]];
    }
  }
  for (int k = 1; k < histogram_count; ++k) {
    for (int intensity = 0; intensity < 256; ++intensity)
      histograms[0][intensity] += histograms[k][intensity];
  }
  std::array<float, 256> float_lut{};
  scalar::build_equalize_lut(histograms[0].data(), float_lut.data());
  LookupTable lut{};
  std::ranges::copy(float_lut, lut.begin());
  return lut;
}

// A byte shuffle looks up 16 entries, and returns 0 for an index whose top bit is set.
void apply_lut(const LookupTable& lut, int pixel_count, ByteChunk& chunk) {
  const hn::Repartition<uint8_t, D> tag;
  for (int i = 0; i < pixel_count; i += hn::Lanes(tag)) {
    auto index = hn::LoadU(tag, &chunk[i]);
    auto result = hn::Zero(tag);
#pragma GCC unroll 16
    for (int lut_offset = 0; lut_offset < 256; lut_offset += 16, index = index - hn::Set(tag, 16)) {
      const auto shuffle_index = hn::And(hn::SaturatedAdd(index, hn::Set(tag, 0x70)), hn::Set(tag, 0x8f));
      result = hn::Or(result, hn::TableLookupBytesOr0(hn::LoadDup128(tag, &lut[lut_offset]), shuffle_index));
    }
    hn::StoreU(result, tag, &chunk[i]);
  }
}

void equalize_plane(const PlanarImage& image, bool is_high_precision) {
  for (ptrdiff_t i = 0; is_high_precision && i < image.get_plane_size(); i += lane_count)
    store_vector(quantize_high_precision_value(load_vector(image.data + i)), image.data + i);
  HWY_ALIGN_MAX const LookupTable lut = compute_equalize_lut(image);
  HWY_ALIGN_MAX ByteChunk chunk{};
  for (ptrdiff_t start = 0; start < image.get_plane_size(); start += chunk_length) {
    const auto pixel_count =
        static_cast<int>(std::min<ptrdiff_t>(chunk_length, image.get_plane_size() - start));
    float* data = image.data + start;
    convert_to_bytes(data, pixel_count, chunk);
    apply_lut(lut, pixel_count, chunk);
    for (int i = 0; i < pixel_count; i += lane_count)
      store_vector(hn::ConvertTo(D(), hn::PromoteTo(DI(), hn::LoadU(ByteTag(), &chunk[i]))), data + i);
  }
}

}  // namespace
}  // namespace headrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::cpu {

HWY_EXPORT(equalize_plane);
void apply_equalize(const PlanarImage& image, bool is_high_precision) {
  for (int c = 0; c < image.channel_count; ++c)
    HWY_DYNAMIC_DISPATCH(equalize_plane)(image.get_plane(c), is_high_precision);
}

}  // namespace headrace::cpu
#endif
