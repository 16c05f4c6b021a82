#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

// The SIMD kernels from coefficients to pixels. Their constants and rounding are those of libjpeg-turbo's
// accurate IDCT, fancy upsampling and color conversion. A sample is an int16 from -128 to 127.

namespace headrace::jpeg {

/// The number of samples in the widest vector. A kernel may read and write that many beyond the end of a row.
constexpr int max_sample_lane_count = 32;

// Coefficients are stored in groups of four blocks. A group has 8 rows, each with 8 values of every block, so
// that each 128-bit lane of a vector processes one block.

/// Returns the offset in a row of groups of the block whose first sample is `x`.
constexpr ptrdiff_t get_block_offset(ptrdiff_t x) {
  return x / max_sample_lane_count * 8 * max_sample_lane_count + x % max_sample_lane_count;
}

/// Returns the offset in its block of the coefficient at `natural_index`. The frequencies (0, 4), (2, 6), (1,
/// 3) and (5, 7) are adjacent in both passes of the IDCT, which multiplies and adds such a pair in one
/// instruction.
constexpr int get_coefficient_offset(int natural_index) {
  constexpr std::array positions{0, 4, 2, 5, 1, 6, 3, 7};
  const int row = positions[natural_index / 8];
  const int column = positions[natural_index % 8];
  return (row / 2 * 2 + column / 4) * max_sample_lane_count + column % 4 * 2 + row % 2;
}

/// Writes 8 rows of `width` samples, and sets `coefficients` to zero. `quantizers` is one group.
void apply_idct(int16_t* coefficients, const int16_t* quantizers, int width, int16_t* samples,
                ptrdiff_t stride);

/// Doubles the `width` of a chroma row. `far_row` is the vertical neighbor to blend in, or null. The rows
/// must also have samples at -1 and at `width`.
void upsample_row(const int16_t* row, const int16_t* far_row, int width, int16_t* out);

/// Converts rows of Y, Cb and Cr to interleaved RGB, or only Y to grayscale if the others are null.
void convert_row(const std::array<const int16_t*, 3>& rows, int width, uint8_t* out);

}  // namespace headrace::jpeg
