#pragma once

#include <cstring>
#include <string>

#include <fmt/format.h>

#include "core/file_io.hpp"

// A color is a uint32_t with red in the lowest byte, as `MaskRun::value` of an RGB mask has it.

namespace headrace {

constexpr uint32_t make_gray_color(uint32_t level) { return level * 0x010101; }
constexpr bool is_gray_color(uint32_t color) { return color == make_gray_color(color & 255); }
constexpr uint32_t white_color = make_gray_color(255);

constexpr bool has_palette_entry(ByteSpan palette, uint32_t index) {
  return 3 * size_t{index} + 3 <= palette.size();
}

inline uint32_t get_palette_color(ByteSpan palette, uint32_t index) {
  uint32_t color = 0;
  std::memcpy(&color, &palette[3 * size_t{index}], 3);
  return color;
}

/// Returns "(red, green, blue)".
inline std::string format_color(uint32_t color) {
  return fmt::format("({}, {}, {})", color & 255, color >> 8 & 255, color >> 16);
}

}  // namespace headrace
