// Separable resampling. The horizontal pass transposes a strip of rows, so that each SIMD lane processes one
// row and any filter reduces to multiply-adds. It outputs one 32-bit word per pixel, which the vertical pass
// reads row by row.

#include "image/cpu/filter_taps.hpp"
#include "image/cpu/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/cpu/resample.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::HWY_NAMESPACE {
namespace {

#include "image/cpu/simd_types.inc"
// These come second, because they use the vector types above.
#include "image/cpu/packed_image.inc"
#include "image/cpu/transpose.inc"

// The number of input pixels that are transposed at a time, so that they stay in the L1 cache.
constexpr int tile_pixel_count = 96;

// Transposes 16 bytes of each row into one vector per value.
template <class Value>
HWY_INLINE void transpose_block(const uint8_t* const* rows, ptrdiff_t offset, float* HWY_RESTRICT columns) {
  VI words[4];
  load_transposed_words(rows, offset, words);
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    if constexpr (std::is_same_v<Value, float>) {
      store_vector(hn::BitCast(D(), words[i]), columns + i * lane_count);
    } else {
      store_vector(extract_field<0, 255>(words[i]), columns + (4 * i) * lane_count);
      store_vector(extract_field<8, 255>(words[i]), columns + (4 * i + 1) * lane_count);
      store_vector(extract_field<16, 255>(words[i]), columns + (4 * i + 2) * lane_count);
      store_vector(extract_field<24, 255>(words[i]), columns + (4 * i + 3) * lane_count);
    }
  }
}

// The filter and the buffer for one pass. If a kernel's `TapCount` is 0, it uses `table.tap_count` at run
// time.
struct AxisFilter {
  TapTable table;
  bool clamp_output;
  int32_t* intermediate;  // The packed image between the two passes.
  ptrdiff_t stride;
};

// Computes outputs [output_begin, output_end) of a strip. `columns` starts at the input `input_origin`.
template <int ChannelCount, int TapCount>
void filter_columns(const AxisFilter& axis_filter, const float* columns, int input_origin, int output_begin,
                    int output_end, int32_t* HWY_RESTRICT out) {
  const int tap_count = TapCount != 0 ? TapCount : axis_filter.table.tap_count;
  const bool clamp_output = axis_filter.clamp_output;
  const ptrdiff_t stride = axis_filter.stride;
  const int* first_inputs = axis_filter.table.first_inputs;
  const float* weights = axis_filter.table.weights + static_cast<ptrdiff_t>(output_begin) * tap_count;
  for (int x = output_begin; x < output_end; x += 4) {
    VI words[4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      const float* column =
          columns + static_cast<ptrdiff_t>(first_inputs[x + i] - input_origin) * ChannelCount * lane_count;
      Rgb sum{splat(0), splat(0), splat(0)};
#pragma GCC unroll 4
      for (int k = 0; k < tap_count; ++k, column += ChannelCount * lane_count) {
        const V weight = splat(*weights++);
        sum.r = hn::MulAdd(load_vector(column), weight, sum.r);
        if constexpr (ChannelCount == 3) {
          sum.g = hn::MulAdd(load_vector(column + lane_count), weight, sum.g);
          sum.b = hn::MulAdd(load_vector(column + 2 * lane_count), weight, sum.b);
        }
      }
      words[i] = pack_pixel<ChannelCount>(clamp_output ? clamp_pixel(sum) : sum);
    }
    store_transposed_words(words, out + x, stride);
  }
}

// `data` points to the first input value that the tables read. It has `height` rows of at least one block
// each.
template <class Value, int ChannelCount>
void run_horizontal_pass(const AxisFilter& axis_filter, const uint8_t* data, ptrdiff_t stride, int height,
                         Buffer& strip) {
  constexpr std::array kernels{filter_columns<ChannelCount, 0>, filter_columns<ChannelCount, 1>,
                               filter_columns<ChannelCount, 2>, filter_columns<ChannelCount, 3>,
                               filter_columns<ChannelCount, 4>};
  constexpr int block_length = block_bytes / sizeof(Value);
  const TapTable& table = axis_filter.table;
  const auto kernel = kernels[table.tap_count < std::ssize(kernels) ? table.tap_count : 0];
  const int input_count = table.end - table.begin;
  const int last_block_start = std::max(input_count * ChannelCount - block_length, 0);
  const int tile_length =
      std::max<int64_t>(1, int64_t{tile_pixel_count} * table.output_count / input_count / 4) * 4;
  for (int y = 0; y < height; y += lane_count) {
    std::array<const uint8_t*, lane_count> rows{};
    for (int i = 0; i < lane_count; ++i) rows[i] = data + std::min(y + i, height - 1) * stride;
    for (int output_begin = 0; output_begin < table.output_count; output_begin += tile_length) {
      const int output_end = std::min(output_begin + tile_length, table.output_count);
      const auto [min_input, max_input] =
          std::minmax(table.first_inputs[output_begin], table.first_inputs[output_end - 1]);
      const int begin = min_input * ChannelCount;
      const int end = (max_input + table.tap_count) * ChannelCount;
      // The last block of a row overlaps the previous one to stay in bounds, so it may start before `begin`.
      float* columns =
          strip.reserve<float>(static_cast<size_t>(end - begin + 2 * block_length) * lane_count) +
          block_length * lane_count;
      for (int value_index = begin; value_index < end; value_index += block_length) {
        const int start = std::min(value_index, last_block_start);
        transpose_block<Value>(rows.data(), start * sizeof(Value),
                               columns + static_cast<ptrdiff_t>(start - begin) * lane_count);
      }
      // The hardware prefetcher cannot track this many short streams, and cached images are read from main
      // memory.
      for (int next_y = y + lane_count; next_y < std::min(y + 2 * lane_count, height); ++next_y) {
        for (size_t byte_offset = begin * sizeof(Value); byte_offset < end * sizeof(Value);
             byte_offset += 64) {
          __builtin_prefetch(data + next_y * stride + byte_offset, 0, 2);
        }
      }
      kernel(axis_filter, columns, min_input, output_begin, output_end,
             axis_filter.intermediate + y * axis_filter.stride);
    }
  }
}

template <int ChannelCount>
HWY_INLINE void store_output(Rgb pixel, const PlanarImage& out, int x, int y) {
  store_pixel<ChannelCount>(pixel, out.get_row(0, y) + x, out.get_plane_stride());
}

template <int ChannelCount>
HWY_INLINE void store_output(Rgb pixel, const PackedImage& out, int x, int y) {
  const VI word = ChannelCount == 1 && out.channel_count == 3 ? pack_pixel<3>({pixel.r, pixel.r, pixel.r})
                                                              : pack_pixel<ChannelCount>(pixel);
  hn::StoreU(word, DI(), out.get_row(y) + x);
}

template <int ChannelCount, int TapCount, class OutputImage>
void filter_rows(const AxisFilter& axis_filter, const OutputImage out) {
  const int tap_count = TapCount != 0 ? TapCount : axis_filter.table.tap_count;
  const bool clamp_output = axis_filter.clamp_output;
  const ptrdiff_t stride = axis_filter.stride;
  for (int y = 0; y < out.size.height; ++y) {
    const float* HWY_RESTRICT weights = axis_filter.table.weights + static_cast<ptrdiff_t>(y) * tap_count;
    const int32_t* rows = axis_filter.intermediate + axis_filter.table.first_inputs[y] * stride;
    for (int x = 0; x < out.size.width; x += lane_count) {
      Rgb sum{splat(0), splat(0), splat(0)};
#pragma GCC unroll 4
      for (int k = 0; k < tap_count; ++k) {
        const Rgb fields = unpack_fields<ChannelCount>(hn::LoadU(DI(), rows + k * stride + x));
        const V weight = splat(weights[k]);
        sum = {hn::MulAdd(fields.r, weight, sum.r), hn::MulAdd(fields.g, weight, sum.g),
               hn::MulAdd(fields.b, weight, sum.b)};
      }
      sum = to_intensities<ChannelCount>(sum);
      store_output<ChannelCount>(clamp_output ? clamp_pixel(sum) : sum, out, x, y);
    }
  }
}

// `in.data` contains values of type `Value`, and `in.channel_count` is the number of bytes per pixel.
template <class Value, int ChannelCount, class OutputImage>
void run_separable_filter(const Resample& stage, const ImageView& in, const OutputImage& out,
                          Scratch& scratch) {
  const auto [x_table, y_table] = TapTable::build_tables(stage, scratch.tables);

  const int height = y_table.end - y_table.begin;
  const ptrdiff_t stride = round_up_to_vector(out.size.width);
  const ptrdiff_t word_count = round_up_to_vector(height) * stride;
  const ptrdiff_t row_bytes = static_cast<ptrdiff_t>(x_table.end - x_table.begin) * in.channel_count;
  const bool is_narrow = row_bytes < block_bytes;
  auto* intermediate = scratch.image.reserve<int32_t>(word_count + (is_narrow ? 4 * height : 0));
  const uint8_t* data = in.at(x_table.begin, y_table.begin);
  if (is_narrow) {
    auto* padded_rows = reinterpret_cast<uint8_t*>(intermediate + word_count);
    for (int y = 0; y < height; ++y)
      std::memcpy(padded_rows + y * block_bytes, data + y * in.stride, row_bytes);
    data = padded_rows;
  }
  // Only bicubic interpolation has negative weights, and therefore can overshoot.
  const bool clamp_output = stage.clamp_output && stage.interpolation == Interpolation::bicubic;
  run_horizontal_pass<Value, ChannelCount>({x_table, clamp_output, intermediate, stride}, data,
                                           is_narrow ? block_bytes : in.stride, height, scratch.strip);

  constexpr std::array kernels{
      filter_rows<ChannelCount, 0, OutputImage>, filter_rows<ChannelCount, 1, OutputImage>,
      filter_rows<ChannelCount, 2, OutputImage>, filter_rows<ChannelCount, 3, OutputImage>,
      filter_rows<ChannelCount, 4, OutputImage>};
  kernels[y_table.tap_count < std::ssize(kernels) ? y_table.tap_count : 0](
      {y_table, clamp_output, intermediate, stride}, out);
}

void resample_bytes(const Resample& stage, const ImageView& in, const PlanarImage& out, Scratch& scratch) {
  (in.channel_count == 1 ? run_separable_filter<uint8_t, 1, PlanarImage>
                         : run_separable_filter<uint8_t, 3, PlanarImage>)(stage, in, out, scratch);
}

void resample_to_packed(const Resample& stage, const ImageView& in, const PackedImage& out,
                        Scratch& scratch) {
  (in.channel_count == 1 ? run_separable_filter<uint8_t, 1, PackedImage>
                         : run_separable_filter<uint8_t, 3, PackedImage>)(stage, in, out, scratch);
}

void resample_floats(const Resample& stage, const PlanarImage& in, const PlanarImage& out, Scratch& scratch) {
  constexpr int pixel_bytes = sizeof(float);
  for (int c = 0; c < in.channel_count; ++c) {
    const ImageView plane{reinterpret_cast<const uint8_t*>(in.get_row(c)), in.get_row_stride() * pixel_bytes,
                          pixel_bytes, Rect::from_size(in.size)};
    run_separable_filter<float, 1>(stage, plane, out.get_plane(c), scratch);
  }
}

}  // namespace
}  // namespace headrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::cpu {

HWY_EXPORT(resample_bytes);
void apply_resample(const Resample& stage, const ImageView& in, const PlanarImage& out, Scratch& scratch) {
  HWY_DYNAMIC_DISPATCH(resample_bytes)(stage, in, out, scratch);
}

HWY_EXPORT(resample_to_packed);
void apply_resample(const Resample& stage, const ImageView& in, const PackedImage& out, Scratch& scratch) {
  const auto is_crop_only = [](const ResampleAxis& axis) {
    return axis.extent == axis.resized_extent && !axis.is_flipped;
  };
  if (is_crop_only(stage.x) && is_crop_only(stage.y) && in.channel_count == out.channel_count) {
    const uint8_t* top_left = in.at(stage.x.start + stage.x.offset, stage.y.start + stage.y.offset);
    pack_image({top_left, in.stride, in.channel_count, Rect::from_size(out.size)}, out);
  } else {
    HWY_DYNAMIC_DISPATCH(resample_to_packed)(stage, in, out, scratch);
  }
}

HWY_EXPORT(resample_floats);
void apply_resample(const Resample& stage, const PlanarImage& in, const PlanarImage& out, Scratch& scratch) {
  HWY_DYNAMIC_DISPATCH(resample_floats)(stage, in, out, scratch);
}

}  // namespace headrace::cpu
#endif
