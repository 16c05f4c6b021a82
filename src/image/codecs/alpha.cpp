#include "image/codecs/alpha.hpp"

#include <bit>
#include <climits>
#include <limits>

#include "image/codecs/samples.hpp"

namespace headrace {
namespace {

// Colors are equal if no channel differs by more than this. It is not scaled for uint16, whose data may
// occupy a small part of the range.
constexpr int color_tolerance = 8;
// The fraction of pixels or of alpha edges from which a property is significant.
constexpr double significant_fraction = 0.1;

// Calls `function` with a value that has the type of one pixel.
template <class Function>
auto dispatch_pixel_type(const ImageView& pixels, Function function) {
  const auto dispatch_channel_count = [&]<class T>(T /*sample*/) {
    return pixels.channel_count == 2   ? function(std::array<T, 2>{})
           : pixels.channel_count == 3 ? function(std::array<T, 3>{})
                                       : function(std::array<T, 4>{});
  };
  return pixels.sample_type == SampleType::uint8 ? dispatch_channel_count(uint8_t{})
                                                 : dispatch_channel_count(uint16_t{});
}

template <class Pixel>
constexpr int max_value = std::numeric_limits<typename Pixel::value_type>::max();
template <class Pixel>
constexpr int color_count = std::tuple_size_v<Pixel> - 1;

template <class Pixel>
std::span<const Pixel> get_row(const ImageView& pixels, Rect region, int y) {
  return {reinterpret_cast<const Pixel*>(pixels.at(region.x, y)), static_cast<size_t>(region.width)};
}

template <class Pixel>
BackgroundColor get_color(const Pixel& pixel) {
  return {pixel[0], pixel[std::min(1, color_count<Pixel> - 1)], pixel[color_count<Pixel> - 1]};
}

// Returns the first index under `count` at which `a` and `b` differ in alpha or, if `ComparesColors`, in any
// channel. Returns `count` if there is none.
template <bool ComparesColors, class Pixel>
size_t find_difference(const Pixel* a, const Pixel* b, size_t count) {
  using Word = uint64_t;
  // Eight pixels of any size are a whole number of words.
  constexpr size_t block_size = sizeof(Word);
  constexpr auto masks = [] {
    std::array<Pixel, block_size> block{};
    for (Pixel& pixel : block)
      std::fill(ComparesColors ? pixel.begin() : pixel.end() - 1, pixel.end(), max_value<Pixel>);
    return std::bit_cast<std::array<Word, sizeof(Pixel)>>(block);
  }();
  const auto load_word = [](const Pixel* block, size_t index) {
    Word word = 0;
    std::memcpy(&word, reinterpret_cast<const uint8_t*>(block) + index * sizeof word, sizeof word);
    return word;
  };
  size_t index = 0;
  for (; index + block_size <= count; index += block_size) {
    Word difference = 0;
#pragma GCC unroll 8
    for (size_t i = 0; i < sizeof(Pixel); ++i)
      difference |= (load_word(a + index, i) ^ load_word(b + index, i)) & masks[i];
    if (difference != 0) break;
  }
  while (index < count && (ComparesColors ? a[index] == b[index] : a[index].back() == b[index].back()))
    ++index;
  return index;
}

int get_distance(BackgroundColor a, BackgroundColor b) {
  return std::max({std::abs(a[0] - b[0]), std::abs(a[1] - b[1]), std::abs(a[2] - b[2])});
}

BackgroundColor make_gray(int value) { return {value, value, value}; }

// The bounding box of a set of colors.
struct ColorBounds {
  BackgroundColor low = make_gray(INT_MAX);
  BackgroundColor high = make_gray(0);
  bool is_uniform = true;
  int64_t pixel_count = 0;

  void add_color(BackgroundColor color, int count) {
    pixel_count += count;
    if (!is_uniform) return;
    for (int c = 0; c < 3; ++c) {
      low[c] = std::min(low[c], color[c]);
      high[c] = std::max(high[c], color[c]);
    }
    is_uniform = get_distance(low, high) <= 2 * color_tolerance;
  }
};

struct ColorStatistics {
  ColorBounds transparent;  // The pixels whose alpha is 0.
  ColorBounds
      visible;  // The other pixels. Those under half opacity, whose colors are imprecise, are only counted.
  int64_t translucent_count = 0;
};

// Stops early if neither set of colors is uniform.
template <class Pixel>
ColorStatistics compute_color_statistics(const ImageView& pixels) {
  ColorStatistics statistics;
  for (int y = 0;
       y < pixels.region.height && (statistics.transparent.is_uniform || statistics.visible.is_uniform);
       ++y) {
    const auto row = get_row<Pixel>(pixels, pixels.region, y);
    for (size_t x = 0; x < row.size();) {
      const Pixel& pixel = row[x];
      const int alpha = pixel.back();
      const bool compares_colors = (alpha == 0 ? statistics.transparent : statistics.visible).is_uniform;
      const int count =
          1 + (compares_colors ? find_difference<true, Pixel>
                               : find_difference<false, Pixel>)(&pixel, &pixel + 1, row.size() - x - 1);
      x += count;
      if (alpha == 0)
        statistics.transparent.add_color(get_color(pixel), count);
      else if (alpha > max_value<Pixel> / 2)
        statistics.visible.add_color(get_color(pixel), count);
      else
        statistics.visible.pixel_count += count;
      if (alpha != 0 && alpha != max_value<Pixel>) statistics.translucent_count += count;
    }
  }
  return statistics;
}

// Calls `function(more_opaque, less_opaque)` for each pair of adjacent pixels that differ in alpha.
template <class Pixel, class Function>
void for_each_alpha_edge(const ImageView& pixels, Function function) {
  const auto compare_pixels = [&](const Pixel* a, const Pixel* b, size_t count) {
    for (size_t x = 0; (x += find_difference<false>(a + x, b + x, count - x)) < count; ++x) {
      const bool is_more_opaque = a[x].back() > b[x].back();
      function(is_more_opaque ? a[x] : b[x], is_more_opaque ? b[x] : a[x]);
    }
  };
  for (int y = 0; y < pixels.region.height; ++y) {
    const auto row = get_row<Pixel>(pixels, pixels.region, y);
    compare_pixels(row.data(), row.data() + 1, row.size() - 1);
    if (y > 0) compare_pixels(row.data(), get_row<Pixel>(pixels, pixels.region, y - 1).data(), row.size());
  }
}

template <class Pixel>
std::optional<BackgroundColor> select_background_for_type(const ImageView& pixels) {
  constexpr int white = max_value<Pixel>;
  const auto [transparent, visible, translucent_count] = compute_color_statistics<Pixel>(pixels);
  if (visible.pixel_count == 0 || (!transparent.is_uniform && !visible.is_uniform)) return {};
  const bool has_flat_background =
      transparent.is_uniform &&
      transparent.pixel_count >= significant_fraction * pixels.region.size().get_area();
  if (!has_flat_background && !visible.is_uniform) return {};

  // The sums of the alpha steps: all of them, those without a color step, and those that would be invisible
  // on the color of the transparent pixels, on black and on white.
  int64_t edge_sum = 0;
  int64_t colorless_sum = 0;
  int64_t background_sum = 0;
  int64_t black_sum = 0;
  int64_t white_sum = 0;
  // A single color needs more contrast than a photograph's outline, parts of which may be dark.
  const int min_contrast = visible.is_uniform ? white / 4 : color_tolerance;
  for_each_alpha_edge<Pixel>(pixels, [&](const Pixel& more_opaque, const Pixel& less_opaque) {
    const int step = more_opaque.back() - less_opaque.back();
    const BackgroundColor color = get_color(more_opaque);
    edge_sum += step;
    if (get_distance(color, get_color(less_opaque)) <= color_tolerance) colorless_sum += step;
    if (more_opaque.back() <= white / 2 && !visible.is_uniform) return;
    if (get_distance(color, transparent.low) <= min_contrast) background_sum += step;
    if (get_distance(color, make_gray(0)) <= min_contrast) black_sum += step;
    if (get_distance(color, make_gray(white)) <= min_contrast) white_sum += step;
  });
  if (edge_sum == 0) return {};
  const auto is_significant = [&](int64_t sum) { return sum >= significant_fraction * edge_sum; };
  if (has_flat_background && !is_significant(background_sum)) {
    if (visible.is_uniform || translucent_count >= significant_fraction * visible.pixel_count)
      return transparent.low;
    return {};
  }
  if (!has_flat_background && 2 * colorless_sum < edge_sum) return {};
  if (!is_significant(white_sum)) return make_gray(white);
  return make_gray(is_significant(black_sum) ? white / 2 : 0);
}

}  // namespace

bool is_opaque(const ImageView& pixels, Rect region) {
  return dispatch_pixel_type(pixels, [&]<class Pixel>(Pixel /*type*/) {
    int common_bits = max_value<Pixel>;
    for (int y = region.y; y < region.get_bottom() && common_bits == max_value<Pixel>; ++y) {
#pragma GCC unroll 4
      for (const Pixel& pixel : get_row<Pixel>(pixels, region, y)) common_bits &= pixel.back();
    }
    return common_bits == max_value<Pixel>;
  });
}

std::optional<BackgroundColor> select_background(const ImageView& pixels) {
  return dispatch_pixel_type(
      pixels, [&]<class Pixel>(Pixel /*type*/) { return select_background_for_type<Pixel>(pixels); });
}

ImageView composite_pixels(const ImageView& pixels, Rect region, int channel_count,
                           BackgroundColor background, Buffer& buffer) {
  const MutableImageView output(region, channel_count, pixels.sample_type, buffer);
  dispatch_pixel_type(pixels, [&]<class Pixel>(Pixel /*type*/) {
    constexpr uint32_t opaque = max_value<Pixel>;
    for (int y = region.y; y < region.get_bottom(); ++y) {
      auto* out = output.get_mutable_pixel<typename Pixel::value_type>(region.x, y);
      for (const Pixel pixel : get_row<Pixel>(pixels, region, y)) {
        const uint32_t alpha = pixel.back();
        for (int c = 0; c < channel_count; ++c)
          *out++ = (pixel[c] * alpha + background[c] * (opaque - alpha) + opaque / 2) / opaque;
      }
    }
  });
  return output;
}

}  // namespace headrace
