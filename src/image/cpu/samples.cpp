// Reads source images of any sample type and channel count into float planes, at full precision.

#include <cmath>

#include "image/cpu/filter_taps.hpp"
#include "image/cpu/kernels.hpp"
#include "image/plan/index_mapping.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/cpu/samples.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::HWY_NAMESPACE {
namespace {

#include "image/cpu/simd_types.inc"
// This comes second, because it uses the vector types above.
#include "image/cpu/transpose.inc"

// The number of input samples per row that are transposed at a time, so that they stay in the L1 cache.
constexpr int tile_sample_count = 384;

// Maps samples to intensities in two steps, so that a filter scales only its weighted sum.
struct RangeMapping {
  explicit RangeMapping(IntensityRange range)
      : low(static_cast<float>(range.low)), span(static_cast<float>(range.high) - low), scale(255 / span) {
    // The upper bound must map to exactly 255 after clamping.
    if (span * scale < 255) scale = std::nextafter(scale, HUGE_VALF);
  }

  // Returns the distance from `low`, clamped to [0, span]. The comparison is false for NaN.
  template <class Value, bool IsLowZero = false>
  HWY_INLINE V clamp_sample(V sample) const {
    if constexpr (IsLowZero && std::is_unsigned_v<Value>) return Min(sample, splat(span));
    const V offset = sample - splat(low);
    if constexpr (std::is_same_v<Value, float>)
      return hn::IfThenElseZero(offset > splat(0), Min(offset, splat(span)));
    return Min(Max(offset, splat(0)), splat(span));
  }
  HWY_INLINE V to_intensity(V offset) const { return clamp_intensity(offset * splat(scale)); }

  float low;
  float span;
  float scale;
};

// Loads `lane_count` consecutive samples. `bytes` need not be aligned to the sample size.
template <class Value>
HWY_INLINE V load_samples(const uint8_t* bytes) {
  const hn::Rebind<Value, D> tag;
  const auto samples = hn::BitCast(tag, hn::LoadU(hn::Repartition<uint8_t, decltype(tag)>(), bytes));
  if constexpr (std::is_same_v<Value, float>) {
    return samples;
  } else {
    return hn::ConvertTo(D(), hn::PromoteTo(DI(), samples));
  }
}

// Returns the sample at `index` within each word.
template <class Value>
HWY_INLINE V extract_sample(VI word, int index) {
  if constexpr (std::is_same_v<Value, float>) {
    return hn::BitCast(D(), word);
  } else {
    return hn::ConvertTo(D(), hn::And(hn::ShiftRightSame(word, 8 * sizeof(Value) * index),
                                      hn::Set(DI(), std::numeric_limits<Value>::max())));
  }
}

// Deinterleaves one row by transposing it: each lane loads the bytes of one pixel.
template <class Value>
void convert_interleaved_row(const uint8_t* first_pixel, ptrdiff_t pixel_step, const RangeMapping mapping,
                             const PlanarImage out, int y) {
  constexpr int samples_per_word = sizeof(int32_t) / sizeof(Value);
  constexpr int samples_per_block = 4 * samples_per_word;
  const ptrdiff_t plane_stride = out.get_plane_stride();
  std::array<const uint8_t*, lane_count> pixels{};
  for (int i = 0; i < lane_count; ++i) pixels[i] = first_pixel + i * pixel_step;
  for (int first_channel = 0; first_channel < out.channel_count; first_channel += samples_per_block) {
    float* row = out.get_row(first_channel, y);
    const int channel_count = out.channel_count - first_channel;
    for (int x = 0; x < out.size.width; x += lane_count) {
      VI words[4];
      load_transposed_words(pixels.data(), x * pixel_step + first_channel * int{sizeof(Value)}, words);
#pragma GCC unroll 16
      for (int c = 0; c < samples_per_block; ++c) {
        if (c == channel_count) break;
        const V sample = extract_sample<Value>(words[c / samples_per_word], c % samples_per_word);
        store_vector(mapping.to_intensity(mapping.clamp_sample<Value>(sample)), row + c * plane_stride + x);
      }
    }
  }
}

template <class Value>
void convert_rows(const Resample& stage, const ImageView& in, const RangeMapping mapping,
                  const PlanarImage out, Scratch& scratch, int top) {
  const int width = out.size.width;
  const ptrdiff_t pixel_bytes = in.get_pixel_bytes();
  // Each row is copied between two margins, so that full vectors never read outside the source image.
  const ptrdiff_t margin_bytes = (lane_count + block_bytes) * pixel_bytes;
  uint8_t* row = scratch.strip.reserve(width * pixel_bytes + 2 * margin_bytes) + margin_bytes;
  const bool is_flipped = stage.x.is_flipped;
  for (int y = 0; y < out.size.height; ++y) {
    std::memcpy(row,
                in.at(stage.x.start + stage.x.offset, stage.y.start + get_resized_index(stage.y, top + y)),
                width * pixel_bytes);
    if (in.channel_count > 1) {
      convert_interleaved_row<Value>(is_flipped ? row + (width - 1) * pixel_bytes : row,
                                     is_flipped ? -pixel_bytes : pixel_bytes, mapping, out, y);
      continue;
    }
    for (int x = 0; x < width; x += lane_count) {
      const V samples = load_samples<Value>(row + (is_flipped ? width - lane_count - x : x) * pixel_bytes);
      const V intensities = mapping.to_intensity(mapping.clamp_sample<Value>(samples));
      store_vector(is_flipped ? hn::Reverse(D(), intensities) : intensities, out.get_row(0, y) + x);
    }
  }
}

// Writes the weighted sum of `weights.size()` input rows, for `VectorCount` vectors of samples.
template <class Value, int VectorCount, bool IsLowZero>
HWY_INLINE void sum_rows(const uint8_t* first_row, ptrdiff_t stride, std::span<const float> weights,
                         const RangeMapping& mapping, float* HWY_RESTRICT out) {
  V sums[VectorCount];
  for (V& sum : sums) sum = splat(0);
  // The source is usually in main memory, and its rows are too short for the hardware prefetcher.
  const ptrdiff_t prefetch_offset = stride * std::ssize(weights);
  for (const float weight : weights) {
    for (size_t offset = 0; offset < VectorCount * lane_count * sizeof(Value); offset += 64)
      __builtin_prefetch(first_row + prefetch_offset + offset);
#pragma GCC unroll 4
    for (int i = 0; i < VectorCount; ++i) {
      const V samples = load_samples<Value>(first_row + i * lane_count * sizeof(Value));
      sums[i] = hn::MulAdd(mapping.clamp_sample<Value, IsLowZero>(samples), splat(weight), sums[i]);
    }
    first_row += stride;
  }
#pragma GCC unroll 4
  for (int i = 0; i < VectorCount; ++i) store_vector(sums[i], out + i * lane_count);
}

// Computes one row of the vertical pass. It treats the interleaved channels as `sample_count` columns.
template <class Value, bool IsLowZero>
void filter_vertically(const uint8_t* first_row, ptrdiff_t stride, std::span<const float> weights,
                       ptrdiff_t sample_count, const RangeMapping mapping, float* out) {
  // The table pads each filter with zero weights.
  for (; weights.front() == 0; first_row += stride) weights = weights.subspan(1);
  while (weights.back() == 0) weights = weights.first(weights.size() - 1);
  ptrdiff_t i = 0;
  for (; i + 4 * lane_count <= sample_count; i += 4 * lane_count)
    sum_rows<Value, 4, IsLowZero>(first_row + i * sizeof(Value), stride, weights, mapping, out + i);
  for (; i < sample_count; i += lane_count) {
    // The last vector overlaps the previous one, to avoid reading beyond the end of the row.
    const ptrdiff_t start = std::min(i, sample_count - lane_count);
    sum_rows<Value, 1, IsLowZero>(first_row + start * sizeof(Value), stride, weights, mapping, out + start);
  }
}

// Runs the horizontal pass on `lane_count` interleaved rows, with one row per lane. `out` has that many rows.
void filter_horizontally(const float* strip, ptrdiff_t strip_stride, const TapTable table,
                         const RangeMapping mapping, const PlanarImage out, float* columns, int tile_length) {
  const ptrdiff_t channel_count = out.channel_count;
  const ptrdiff_t pixel_stride = channel_count * lane_count;
  std::array<const uint8_t*, lane_count> rows{};
  for (int i = 0; i < lane_count; ++i) rows[i] = reinterpret_cast<const uint8_t*>(strip + i * strip_stride);
  for (int output_begin = 0; output_begin < table.output_count; output_begin += tile_length) {
    const int output_end = std::min(output_begin + tile_length, table.output_count);
    const auto [min_input, max_input] =
        std::minmax(table.first_inputs[output_begin], table.first_inputs[output_end - 1]);
    for (ptrdiff_t i = 0; i < (max_input + table.tap_count - min_input) * channel_count; i += 4) {
      VI words[4];
      load_transposed_words(rows.data(), (min_input * channel_count + i) * int{sizeof(float)}, words);
#pragma GCC unroll 4
      for (int k = 0; k < 4; ++k) store_vector(hn::BitCast(D(), words[k]), columns + (i + k) * lane_count);
    }
    for (int x = output_begin; x < output_end; x += 4) {
      const float* weights = table.weights + static_cast<ptrdiff_t>(x) * table.tap_count;
      std::array<const float*, 4> first_columns{};
      for (int i = 0; i < 4; ++i)
        first_columns[i] = columns + (table.first_inputs[x + i] - min_input) * pixel_stride;
      for (int c = 0; c < channel_count; ++c) {
        V sums[4] = {splat(0), splat(0), splat(0), splat(0)};
        for (int k = 0; k < table.tap_count; ++k) {
#pragma GCC unroll 4
          for (int i = 0; i < 4; ++i)
            sums[i] = hn::MulAdd(load_vector(first_columns[i] + k * pixel_stride + c * lane_count),
                                 splat(weights[i * table.tap_count + k]), sums[i]);
        }
        VI words[4];
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) words[i] = hn::BitCast(DI(), mapping.to_intensity(sums[i]));
        store_transposed_words(words, reinterpret_cast<int32_t*>(out.get_row(c) + x), out.get_row_stride());
      }
    }
  }
}

// The vertical pass comes first, because it needs no deinterleaving and no intermediate image: the horizontal
// pass consumes its output in strips of `lane_count` rows.
template <class Value>
void resample_rows(const Resample& stage, const ImageView& in, const RangeMapping& mapping,
                   const PlanarImage& out, Scratch& scratch) {
  const auto [x_table, y_table] = TapTable::build_tables(stage, scratch.tables);
  const int input_count = x_table.end - x_table.begin;
  const ptrdiff_t sample_count = static_cast<ptrdiff_t>(input_count) * in.channel_count;
  const int tile_length =
      std::max<int64_t>(1, int64_t{tile_sample_count} * x_table.output_count / sample_count / 4) * 4;
  // An odd number of vectors per row avoids cache set conflicts between rows.
  const ptrdiff_t strip_stride = (round_up_to_vector(sample_count) + max_lane_count) | max_lane_count;
  const ptrdiff_t strip_size = strip_stride * lane_count;
  const bool is_narrow = sample_count < lane_count;
  const int input_height = y_table.end - y_table.begin;
  float* strip = scratch.strip.reserve<float>(2 * strip_size + (is_narrow ? input_height * lane_count : 0));
  float* columns = strip + strip_size;

  const uint8_t* data = in.at(x_table.begin, y_table.begin);
  const ptrdiff_t stride = is_narrow ? lane_count * sizeof(Value) : in.stride;
  if (is_narrow) {
    auto* padded_rows = reinterpret_cast<uint8_t*>(columns + strip_size);
    for (int y = 0; y < input_height; ++y)
      std::memcpy(padded_rows + y * stride, data + y * in.stride, sample_count * sizeof(Value));
    data = padded_rows;
  }
  const auto vertical_kernel =
      mapping.low == 0 ? filter_vertically<Value, true> : filter_vertically<Value, false>;
  const auto band = PlanarImage::from_buffer(scratch.image, {out.size.width, lane_count}, out.channel_count);
  for (int top = 0; top < out.size.height; top += lane_count) {
    const int row_count = std::min(lane_count, out.size.height - top);
    for (int i = 0; i < row_count; ++i) {
      const std::span weights(y_table.weights + static_cast<ptrdiff_t>(top + i) * y_table.tap_count,
                              y_table.tap_count);
      vertical_kernel(data + y_table.first_inputs[top + i] * stride, stride, weights,
                      std::max<ptrdiff_t>(sample_count, lane_count), mapping, strip + i * strip_stride);
    }
    filter_horizontally(strip, strip_stride, x_table, mapping, band, columns, tile_length);
    for (int c = 0; c < out.channel_count; ++c)
      std::copy_n(band.get_row(c), row_count * band.get_row_stride(), out.get_row(c, top));
  }
}

void convert_any_samples(const Resample& stage, const ImageView& in, IntensityRange value_range,
                         const PlanarImage& out, Scratch& scratch, int top) {
  constexpr std::array kernels{convert_rows<uint8_t>, convert_rows<uint16_t>, convert_rows<float>};
  kernels.at(static_cast<int>(in.sample_type))(stage, in, RangeMapping(value_range), out, scratch, top);
}

void resample_any_samples(const Resample& stage, const ImageView& in, IntensityRange value_range,
                          const PlanarImage& out, Scratch& scratch) {
  constexpr std::array kernels{resample_rows<uint8_t>, resample_rows<uint16_t>, resample_rows<float>};
  kernels.at(static_cast<int>(in.sample_type))(stage, in, RangeMapping(value_range), out, scratch);
}

}  // namespace
}  // namespace headrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::cpu {

HWY_EXPORT(convert_any_samples);
void convert_samples(const Resample& stage, const ImageView& in, IntensityRange value_range,
                     const PlanarImage& out, Scratch& scratch, int top) {
  HWY_DYNAMIC_DISPATCH(convert_any_samples)(stage, in, value_range, out, scratch, top);
}

HWY_EXPORT(resample_any_samples);
void resample_samples(const Resample& stage, const ImageView& in, IntensityRange value_range,
                      const PlanarImage& out, Scratch& scratch) {
  HWY_DYNAMIC_DISPATCH(resample_any_samples)(stage, in, value_range, out, scratch);
}

}  // namespace headrace::cpu
#endif
