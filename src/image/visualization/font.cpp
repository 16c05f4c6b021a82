// Renders text in GNU Unifont, which has a glyph for every character of the Basic Multilingual Plane. The
// font file has one hexadecimal line "CODE:BITS" per glyph, with 16 rows of 8 or 16 pixels.

#include "image/visualization/font.hpp"

#include <utf8proc.h>

#include <charconv>

extern "C" const char headrace_font[];
asm(".pushsection .rodata\n.hidden headrace_font\nheadrace_font: .incbin \"" FONT_FILE
    "\"\n.byte 0\n.popsection");

namespace headrace {
namespace {

constexpr int basic_plane_size = 0x10000;
constexpr int replacement_character = 0xFFFD;

unsigned parse_hex(std::string_view digits) {
  unsigned value = 0;
  std::from_chars(digits.begin(), digits.end(), value, 16);
  return value;
}

std::string_view get_glyph_bitmap(int character) {
  static const auto bitmaps = [] {
    std::vector<std::string_view> glyph_table(basic_plane_size);
    for (std::string_view remaining_text = headrace_font; !remaining_text.empty();
         remaining_text.remove_prefix(remaining_text.find('\n') + 1))
      glyph_table[parse_hex(remaining_text.substr(0, 4))] =
          remaining_text.substr(5, remaining_text.find('\n') - 5);
    return glyph_table;
  }();
  return bitmaps[character >= 0 && character < basic_plane_size && !bitmaps[character].empty()
                     ? character
                     : replacement_character];
}

int get_glyph_width(std::string_view bitmap) { return static_cast<int>(bitmap.size()) * 4 / line_height; }

// Calls `callback` with the bitmap and left edge of each glyph, and returns the total width in pixels.
template <class Callback>
int for_each_glyph(std::string_view text, Callback callback) {
  int right = 0;
  while (!text.empty()) {
    int32_t character = 0;
    const auto sequence_bytes =
        utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &character);
    text.remove_prefix(std::max<ptrdiff_t>(sequence_bytes, 1));
    const std::string_view bitmap = get_glyph_bitmap(character);
    // A combining mark is drawn over the preceding character.
    if (utf8proc_category(character) != UTF8PROC_CATEGORY_MN) right += get_glyph_width(bitmap);
    callback(bitmap, right - get_glyph_width(bitmap));
  }
  return right;
}

}  // namespace

int measure_text_width(std::string_view text) {
  return for_each_glyph(text, [](std::string_view /*bitmap*/, int /*left*/) {});
}

void draw_text(RgbImage& image, Rect area, std::string_view text, Rgb color) {
  const Rect clip_rect = intersect_rects(area, Rect::from_size(image.size));
  for_each_glyph(text, [&](std::string_view bitmap, int left) {
    const int width = get_glyph_width(bitmap);
    for (int y = 0; y < line_height; ++y) {
      const unsigned row_bits = parse_hex(bitmap.substr(y * width / 4, width / 4));
      for (int x = 0; x < width; ++x) {
        if ((row_bits >> (width - 1 - x) & 1) != 0 && clip_rect.contains(area.x + left + x, area.y + y))
          image.at(area.x + left + x, area.y + y) = color;
      }
    }
  });
}

}  // namespace headrace
