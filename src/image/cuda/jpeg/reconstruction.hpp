#pragma once

#include "image/cuda/jpeg/huffman.hpp"

// These kernels reconstruct pixels from the blocks' locations. Their fixed-point constants and rounding are
// those of libjpeg-turbo's accurate IDCT, fancy upsampling and color conversion, so the pixels equal the
// CPU's.

namespace headrace::cuda {

HEADRACE_DEVICE uint32_t clamp_to_byte(int value) { return std::min(std::max(value, 0), 255); }

/// Applies the 8-point IDCT in place to `values[0]`, `values[Stride]`, ..., with 13-bit constants and a
/// rounding right shift by `Shift`.
template <int Stride, int Shift>
HEADRACE_DEVICE void apply_idct(int* values) {
  const auto get_input = [&](int index) { return values[index * Stride]; };
  const int sum = (get_input(0) + get_input(4)) * 8192 + (1 << (Shift - 1));
  const int difference = (get_input(0) - get_input(4)) * 8192 + (1 << (Shift - 1));
  const int outer_term = 10703 * get_input(2) + 4433 * get_input(6);
  const int inner_term = 4433 * get_input(2) - 10704 * get_input(6);
  const int even_terms[4] = {sum + outer_term, difference + inner_term, difference - inner_term,
                             sum - outer_term};
  const int odd_terms[4] = {
      11363 * get_input(1) + 9633 * get_input(3) + 6437 * get_input(5) + 2260 * get_input(7),
      9633 * get_input(1) - 2259 * get_input(3) - 11362 * get_input(5) - 6436 * get_input(7),
      6437 * get_input(1) - 11362 * get_input(3) + 2261 * get_input(5) + 9633 * get_input(7),
      2260 * get_input(1) - 6436 * get_input(3) + 9633 * get_input(5) - 11363 * get_input(7)};
  HEADRACE_KERNEL_UNROLL
  for (int index = 0; index < 4; ++index) {
    values[index * Stride] = (even_terms[index] + odd_terms[index]) >> Shift;
    values[(7 - index) * Stride] = (even_terms[index] - odd_terms[index]) >> Shift;
  }
}

/// Each thread decodes the AC coefficients of one block, and writes its 8x8 samples to the component's plane.
struct IdctKernel {
  static constexpr int thread_count = jpeg_blocks_per_group;
  /// The magnitude beyond which the CPU's 16-bit SIMD arithmetic overflows. Real encoders stay far below it.
  static constexpr int value_limit = 1 << 14;

  struct alignas(16) Shared {
    HuffmanLookup::Table table;
    std::array<uint16_t, 64> quantizers;
    std::array<std::array<int16_t, thread_count>, 64> coefficients;  ///< Dequantized, in zigzag order.
  };
  struct alignas(8) SampleRow {
    std::array<uint32_t, 2> words;
  };

  HEADRACE_DEVICE static void run(const JpegBatch& batch, int thread_block_index, Shared& shared) {
    const JpegWorkItem item = batch.block_groups.items[thread_block_index];
    const JpegImage& image = batch.images[item.image_index];
    const auto& tables = *batch.get_input<jpeg::ScanTables>(image.tables_offset);
    const int table_index = item.component == 0 ? 1 : 3;
    copy_to_shared<thread_count>(shared.quantizers, tables.quantizers[item.component]);
    copy_to_shared<thread_count>(
        shared.table, batch.get_workspace<HuffmanLookup>(image.lookup_offset)->tables[table_index]);
    for_each_thread<thread_count>([&](int thread_index) {
      const Size plane_block_grid = image.get_plane_block_grid(item.component);
      const int block_index = item.index * thread_count + thread_index;
      if (block_index >= plane_block_grid.width * plane_block_grid.height) return;
      const int x = block_index % plane_block_grid.width;
      const int y = block_index / plane_block_grid.width;
      const BlockLocation location = batch.get_workspace<BlockLocation>(
          image.locations_offset)[get_location_index(image, item.component, x, y)];
      // An image that has already failed may have undefined locations.
      const BitReader reader(batch.get_input<uint32_t>(image.data_offset),
                             std::min(location.ac_bit, image.bit_count));
      auto* rows = batch.get_workspace<SampleRow>(image.plane_offsets[item.component]);
      if (!decode_coefficients(reader, static_cast<int16_t>(location.dc), tables.codes[table_index], shared,
                               thread_index) ||
          !write_samples(shared, thread_index, rows + 8 * y * plane_block_grid.width + x,
                         plane_block_grid.width))
        batch.failure_flags[item.image_index] = 1;
    });
  }

  HEADRACE_DEVICE static int get_location_index(const JpegImage& image, int component, int x, int y) {
    const Size luma_block_grid = image.geometry.luma_block_grid;
    const Size mcu_block_grid = component == 0 ? luma_block_grid : Size{1, 1};
    const int mcu_index = y / mcu_block_grid.height * image.geometry.mcu_grid.width + image.mcu_region.x +
                          x / mcu_block_grid.width;
    return mcu_index * image.geometry.get_mcu_block_count() +
           (component == 0 ? y % luma_block_grid.height * luma_block_grid.width + x % luma_block_grid.width
                           : luma_block_grid.width * luma_block_grid.height + component - 1);
  }

  /// Returns false if a coefficient exceeds `value_limit`.
  HEADRACE_DEVICE static bool decode_coefficients(BitReader reader, int dc, const jpeg::CanonicalCode& code,
                                                  Shared& shared, int thread_index) {
    HEADRACE_KERNEL_UNROLL
    for (int zigzag_index = 1; zigzag_index < 64; ++zigzag_index)
      shared.coefficients[zigzag_index][thread_index] = 0;
    uint32_t biased_bits = 0;
    int value = dc;
    for (uint32_t zigzag_index = 0; zigzag_index < 64;) {
      const int coefficient = value * shared.quantizers[zigzag_index];
      biased_bits |= static_cast<uint32_t>(coefficient) + value_limit;
      shared.coefficients[zigzag_index][thread_index] = static_cast<int16_t>(coefficient);
      const uint32_t next_bits = reader.peek_bits();
      const HuffmanSymbol symbol = decode_symbol(shared.table, code, false, next_bits);
      reader.consume_bits(symbol.get_bit_count());
      value = symbol.get_value(next_bits);
      zigzag_index += symbol.get_index_step();
    }
    return biased_bits < 2 * value_limit;
  }

  /// Returns false if an intermediate value exceeds `value_limit`.
  HEADRACE_DEVICE static bool write_samples(const Shared& shared, int thread_index, SampleRow* rows,
                                            int stride) {
    constexpr auto natural_order = jpeg::make_natural_order<64>();
    int values[64];
    HEADRACE_KERNEL_UNROLL
    for (int zigzag_index = 0; zigzag_index < 64; ++zigzag_index)
      values[natural_order[zigzag_index]] = shared.coefficients[zigzag_index][thread_index];
    HEADRACE_KERNEL_UNROLL
    for (int column = 0; column < 8; ++column) apply_idct<8, 11>(values + column);
    uint32_t biased_bits = 0;
    HEADRACE_KERNEL_UNROLL
    for (const int value : values) biased_bits |= value + value_limit;
    if (biased_bits >= 2 * value_limit) return false;
    HEADRACE_KERNEL_UNROLL
    for (int row = 0; row < 8; ++row) {
      apply_idct<1, 18>(values + 8 * row);
      SampleRow samples{};
      HEADRACE_KERNEL_UNROLL
      for (int column = 0; column < 8; ++column)
        samples.words[column / 4] |= clamp_to_byte(values[8 * row + column] + 128) << 8 * (column % 4);
      rows[row * stride] = samples;
    }
    return true;
  }
};

/// Upsamples a chroma plane to four adjacent pixels at a time.
class ChromaUpsampler {
 public:
  HEADRACE_DEVICE explicit ChromaUpsampler(const JpegImage& image)
      : subsampling_(image.geometry.luma_block_grid), stride_(8 * image.mcu_region.width) {
    const Size chroma_size{(image.geometry.size.width + subsampling_.width - 1) / subsampling_.width,
                           (image.geometry.size.height + subsampling_.height - 1) / subsampling_.height};
    last_column_ = std::min(chroma_size.width - 8 * image.mcu_region.x, stride_) - 1;
    last_row_ = std::min(chroma_size.height - 8 * image.mcu_region.y, 8 * image.mcu_region.height) - 1;
    use_interpolation_ = subsampling_.height <= 2 &&
                         (subsampling_.width == 1 || (subsampling_.width == 2 && chroma_size.width > 2));
  }

  /// Returns the samples of four pixels from (x, y), one per byte. `x` must be a multiple of 4.
  HEADRACE_DEVICE uint32_t upsample_quad(const uint8_t* plane, int x, int y) const {
    if (subsampling_.width == 1 && subsampling_.height == 1)
      return *reinterpret_cast<const uint32_t*>(plane + y * stride_ + x);
    const bool should_blend_rows = use_interpolation_ && subsampling_.height == 2;
    const int row = y / subsampling_.height;
    const uint8_t* near_row = plane + row * stride_;
    const uint8_t* far_row = plane + std::max(std::min(row + y % 2 * 2 - 1, last_row_), 0) * stride_;
    const auto read_column = [&](int index) -> uint32_t {
      const int column = std::max(std::min(index, last_column_), 0);
      return should_blend_rows ? 3 * near_row[column] + far_row[column] : near_row[column];
    };
    uint32_t samples = 0;
    if (use_interpolation_ && subsampling_.width == 2) {
      const uint32_t columns[4] = {read_column(x / 2 - 1), read_column(x / 2), read_column(x / 2 + 1),
                                   read_column(x / 2 + 2)};
      HEADRACE_KERNEL_UNROLL
      for (int index = 0; index < 4; ++index) {
        const uint32_t sum = 3 * columns[1 + index / 2] + columns[index / 2 + index % 2 * 2];
        samples |= (should_blend_rows ? (sum + 8 - index % 2) / 16 : (sum + 1 + index % 2) / 4) << 8 * index;
      }
      return samples;
    }
    for (int index = 0; index < 4; ++index) {
      const uint32_t sum = read_column((x + index) / subsampling_.width);
      samples |= (should_blend_rows ? (sum + 1 + y % 2) / 4 : sum) << 8 * index;
    }
    return samples;
  }

 private:
  Size subsampling_;
  int stride_;
  int last_column_;
  int last_row_;
  bool use_interpolation_;
};

/// Converts the YCbCr planes to RGBX pixels.
struct ConvertColorKernel {
  static constexpr int thread_count = 256;
  struct Shared {};
  struct alignas(16) PixelQuad {
    std::array<uint32_t, 4> pixels;
  };

  HEADRACE_DEVICE static uint32_t convert_pixel(int luma, int cb, int cr) {
    const int base = luma * 65536 + 32768;
    return clamp_to_byte((base + 91881 * cr) >> 16) |
           clamp_to_byte((base - 22554 * cb - 46802 * cr) >> 16) << 8 |
           clamp_to_byte((base + 116130 * cb) >> 16) << 16;
  }

  HEADRACE_DEVICE static void run(const JpegBatch& batch, int thread_block_index, Shared& /*shared*/) {
    const JpegWorkItem item = batch.pixel_groups.items[thread_block_index];
    const JpegImage& image = batch.images[item.image_index];
    const Size plane_block_grid = image.get_plane_block_grid(0);
    const int quads_per_row = 2 * plane_block_grid.width;
    const int begin = item.index * (jpeg_pixels_per_group / 4);
    const int end = std::min(begin + jpeg_pixels_per_group / 4, quads_per_row * 8 * plane_block_grid.height);
    const ChromaUpsampler upsampler(image);
    const auto* luma_plane = batch.get_workspace<uint32_t>(image.plane_offsets[0]);
    const auto* cb_plane = batch.get_workspace<uint8_t>(image.plane_offsets[1]);
    const auto* cr_plane = batch.get_workspace<uint8_t>(image.plane_offsets[2]);
    auto* output = batch.get_workspace<PixelQuad>(image.pixels_offset);
    for_each_thread<thread_count>([&](int thread_index) {
      for (int quad_index = begin + thread_index; quad_index < end; quad_index += thread_count) {
        const int x = 4 * (quad_index % quads_per_row);
        const int y = quad_index / quads_per_row;
        const uint32_t luma = luma_plane[quad_index];
        const uint32_t cb = upsampler.upsample_quad(cb_plane, x, y);
        const uint32_t cr = upsampler.upsample_quad(cr_plane, x, y);
        PixelQuad quad;
        HEADRACE_KERNEL_UNROLL
        for (int pixel_index = 0; pixel_index < 4; ++pixel_index) {
          const auto get_sample = [pixel_index](uint32_t word) {
            return static_cast<int>(word >> 8 * pixel_index & 255);
          };
          quad.pixels[pixel_index] =
              convert_pixel(get_sample(luma), get_sample(cb) - 128, get_sample(cr) - 128);
        }
        output[quad_index] = quad;
      }
    });
  }
};

}  // namespace headrace::cuda
