#include "image/codecs/png_unfilter.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

namespace headrace::png {
namespace {

// The Paeth predictor selects the neighbor nearest to left + up - upper_left. That is max(left, up) if
// upper_left is less than a third of the way from the smaller to the larger, min(left, up) from two thirds
// on, and otherwise upper_left. Bit masks replace branches, which would be unpredictable for photographs.
int predict_paeth(int left, int up, int upper_left) {
  const int low = std::min(left, up);
  const int high = left + up - low;
  const int threshold = 3 * upper_left - up - left;
  const int above_low_mask = (low - threshold) >> 31;
  const int below_high_mask = (threshold - high) >> 31;
  const int low_or_upper_left = low ^ ((low ^ upper_left) & below_high_mask);
  return high ^ ((high ^ low_or_upper_left) & above_low_mask);
}

template <int PixelBytes, class Predictor>
void add_predictions(int pixel_count, const uint8_t* previous_row, uint8_t* row, Predictor predictor) {
  std::array<int, PixelBytes> left{};
  for (int c = 0; c < PixelBytes; ++c)
    left[c] = row[c] = static_cast<uint8_t>(row[c] + predictor(0, previous_row[c], 0));
  for (const uint8_t* last_pixel = row + static_cast<int64_t>(pixel_count - 1) * PixelBytes; row < last_pixel;
       row += PixelBytes, previous_row += PixelBytes) {
#pragma GCC unroll 3
    for (int c = 0; c < PixelBytes; ++c) {
      left[c] = row[PixelBytes + c] = static_cast<uint8_t>(
          row[PixelBytes + c] + predictor(left[c], previous_row[PixelBytes + c], previous_row[c]));
    }
  }
}

// The bytes of one pixel, each in a 16-bit lane.
using PixelVector [[gnu::vector_size(16)]] = int16_t;
using ByteVector [[gnu::vector_size(16)]] = uint8_t;
using WordVector [[gnu::vector_size(16)]] = uint64_t;

PixelVector predict_paeth(PixelVector left, PixelVector up, PixelVector upper_left) {
  const PixelVector low = left < up ? left : up;
  const PixelVector high = left > up ? left : up;
  const PixelVector threshold = upper_left * 3 - up - left;
  return threshold > low ? (high > threshold ? upper_left : low) : high;
}

// The lanes after `PixelBytes` receive the following bytes, so a row must be followed by two readable bytes.
template <int PixelBytes>
PixelVector load_pixel(const uint8_t* source) {
  uint64_t word = 0;
  std::memcpy(&word, source, std::bit_ceil<unsigned>(PixelBytes));
  return std::bit_cast<PixelVector>(__builtin_shufflevector(std::bit_cast<ByteVector>(WordVector{word, 0}),
                                                            ByteVector{}, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20,
                                                            5, 21, 6, 22, 7, 23));
}

template <int PixelBytes, class Predictor>
  requires(PixelBytes >= 4)
void add_predictions(int pixel_count, const uint8_t* previous_row, uint8_t* row, Predictor predictor) {
  PixelVector left{};
  PixelVector upper_left{};
  for (int x = 0; x < pixel_count; ++x, row += PixelBytes, previous_row += PixelBytes) {
    const PixelVector up = load_pixel<PixelBytes>(previous_row);
    // Adding bytes leaves the high byte of each lane zero.
    const auto sum = std::bit_cast<ByteVector>(load_pixel<PixelBytes>(row)) +
                     std::bit_cast<ByteVector>(predictor(left, up, upper_left));
    const ByteVector bytes =
        __builtin_shufflevector(sum, sum, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
    const uint64_t word = std::bit_cast<WordVector>(bytes)[0];
    std::memcpy(row, &word, PixelBytes);
    left = std::bit_cast<PixelVector>(sum);
    upper_left = up;
  }
}

void add_previous_row(int64_t byte_count, const uint8_t* __restrict previous_row, uint8_t* __restrict row) {
  // A fixed trip count lets the compiler vectorize the loop.
  constexpr int block_bytes = 16;
  int64_t x = 0;
  for (; x + block_bytes <= byte_count; x += block_bytes) {
    for (int i = 0; i < block_bytes; ++i) row[x + i] += previous_row[x + i];
  }
  for (; x < byte_count; ++x) row[x] += previous_row[x];
}

template <int PixelBytes>
bool unfilter_pixels(int filter_type, int pixel_count, const uint8_t* previous_row, uint8_t* row) {
  if (filter_type == 1)
    add_predictions<PixelBytes>(pixel_count, previous_row, row, [](auto left, auto, auto) { return left; });
  if (filter_type == 2) add_previous_row(int64_t{pixel_count} * PixelBytes, previous_row, row);
  if (filter_type == 3)
    add_predictions<PixelBytes>(pixel_count, previous_row, row,
                                [](auto left, auto up, auto) { return (left + up) >> 1; });
  if (filter_type == 4)
    add_predictions<PixelBytes>(pixel_count, previous_row, row, [](auto left, auto up, auto upper_left) {
      return predict_paeth(left, up, upper_left);
    });
  return filter_type <= 4;
}

using Word = uint64_t;
constexpr int word_bytes = sizeof(Word);
constexpr Word byte_broadcast_factor = 0x0101010101010101;

Word load_word(const uint8_t* source) {
  Word word = 0;
  std::memcpy(&word, source, word_bytes);
  return word;
}

// If the filtered word at x is zero, `fast_path(x, left, word)` may compute the unfiltered word and return
// true.
template <class Predictor, class FastPath>
void add_predictions_by_word(int pixel_count, const uint8_t* previous_row, uint8_t* row, Predictor predictor,
                             FastPath fast_path) {
  int left = row[0] += predictor(0, previous_row[0], 0);
  for (int x = 1; x < pixel_count;) {
    if (Word word = 0; x + word_bytes <= pixel_count && load_word(row + x) == 0 && fast_path(x, left, word)) {
      std::memcpy(row + x, &word, word_bytes);
      left = static_cast<int>(word >> 56);
      x += word_bytes;
      continue;
    }
    for (const int end = std::min(x + word_bytes, pixel_count); x < end; ++x)
      left = row[x] += predictor(left, previous_row[x], previous_row[x - 1]);
  }
}

}  // namespace

bool unfilter_mask_row(int filter_type, int pixel_count, const uint8_t* previous_row, uint8_t* row) {
  if (filter_type == 1) {
    add_predictions_by_word(
        pixel_count, previous_row, row, [](int left, int, int) { return left; },
        [](int, int left, Word& word) {
          word = left * byte_broadcast_factor;
          return true;
        });
  } else if (filter_type == 2) {
    add_previous_row(pixel_count, previous_row, row);
  } else if (filter_type == 4) {
    // The Paeth predictor selects `up` if `left` equals `upper_left`, and `left` if `up` equals `upper_left`.
    add_predictions_by_word(
        pixel_count, previous_row, row,
        [](int left, int up, int upper_left) { return predict_paeth(left, up, upper_left); },
        [previous_row](int x, int left, Word& word) {
          const bool predicts_up = left == previous_row[x - 1];
          word = predicts_up ? load_word(previous_row + x) : left * byte_broadcast_factor;
          return predicts_up || load_word(previous_row + x) == load_word(previous_row + x - 1);
        });
  } else {
    return unfilter_row(filter_type, 1, pixel_count, previous_row, row);
  }
  return true;
}

bool unfilter_row(int filter_type, int pixel_bytes, int pixel_count, const uint8_t* previous_row,
                  uint8_t* row) {
  return (pixel_bytes == 1   ? unfilter_pixels<1>
          : pixel_bytes == 2 ? unfilter_pixels<2>
          : pixel_bytes == 3 ? unfilter_pixels<3>
          : pixel_bytes == 4 ? unfilter_pixels<4>
          : pixel_bytes == 6 ? unfilter_pixels<6>
                             : unfilter_pixels<8>)(filter_type, pixel_count, previous_row, row);
}

}  // namespace headrace::png
