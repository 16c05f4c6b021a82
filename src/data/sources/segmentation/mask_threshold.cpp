#include "data/sources/segmentation/mask_threshold.hpp"

#include "core/error.hpp"
#include "data/sources/segmentation/mask_color.hpp"

namespace headrace {
namespace {

// JPEG's chroma noise makes the channels of a gray pixel differ by less than this.
constexpr int max_channel_difference = 48;
// JPEG's quantization moves a constant black or white block by less than this.
constexpr int lossy_level_tolerance = 8;
// Blocks of this side length on a fixed grid are tested, so every area of 7x7 pixels contains one.
constexpr int block_size = 4;

bool is_constant_block(const ImageView& levels, int x, int y) {
  const uint32_t expected_row = *levels.at(x, y) * 0x01010101U;
  for (int row = y; row < y + block_size; ++row) {
    if (std::memcmp(levels.at(x, row), &expected_row, block_size) != 0) return false;
  }
  return true;
}

}  // namespace

ImageView convert_to_gray_levels(const RawMask& mask, Buffer& buffer) {
  if (mask.pixels.channel_count == 1 && mask.palette.empty() && !mask.is_bilevel) return mask.pixels;
  const Size size = mask.pixels.region.size();
  uint8_t* const levels = buffer.reserve(size.get_area());
  uint32_t max_wide_value = 0;
  if (mask.pixels.channel_count == 2)
    for_each_run(mask.pixels,
                 [&](const MaskRun& run) { max_wide_value = std::max(max_wide_value, run.value); });
  for_each_run(mask.pixels, [&](const MaskRun& run) {
    uint32_t level = mask.is_bilevel ? 255 * run.value : max_wide_value > 255 ? run.value >> 8 : run.value;
    if (mask.pixels.channel_count == 3 || has_palette_entry(mask.palette, run.value)) {
      const uint32_t color =
          mask.pixels.channel_count == 3 ? run.value : get_palette_color(mask.palette, run.value);
      level = color >> 8 & 255;
      const auto [low, high] = std::minmax({color & 255, level, color >> 16});
      if (high - low > max_channel_difference) {
        fail_input(
            "the mask has the color {} at ({}, {}), but only gray masks can be thresholded (save it "
            "losslessly, and set `colors`)",
            format_color(color), run.x, run.y);
      }
    }
    std::memset(levels + int64_t{run.y} * size.width + run.x, static_cast<int>(level), run.length);
  });
  return {levels, size.width, 1, mask.pixels.region};
}

void check_no_intermediate_area(const ImageView& levels, bool is_lossy) {
  const int margin = is_lossy ? lossy_level_tolerance : 1;
  for (int y = 0; y + block_size <= levels.region.height; y += block_size) {
    const uint8_t* row = levels.at(0, y);
    for (int x = 0; x + block_size <= levels.region.width; x += block_size) {
      if (row[x] < margin || row[x] > 255 - margin || !is_constant_block(levels, x, y)) continue;
      fail_input(
          "the mask has an area of the value {} at ({}, {}), but the training masks have only a foreground "
          "and a background "
          "(correct the mask, or set mask_encoding explicitly to read values from {} as foreground)",
          row[x], x, y, foreground_threshold);
    }
  }
}

ImageView apply_threshold(const ImageView& levels, Buffer& buffer) {
  const Size size = levels.region.size();
  uint8_t* const data = buffer.reserve(size.get_area());
  for (int y = 0; y < size.height; ++y) {
    std::transform(levels.at(0, y), levels.at(size.width, y), data + int64_t{y} * size.width,
                   [](uint8_t level) -> uint8_t { return level >= foreground_threshold ? 255 : 0; });
  }
  return {data, size.width, 1, levels.region};
}

}  // namespace headrace
