#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace headrace {

/// The maximum number of pixels in an image at any stage. Larger images are rejected before allocation.
constexpr int64_t max_image_pixel_count = int64_t{1} << 28;

/// The maximum number of channels in an image.
constexpr int max_channel_count = 16;

/// The type of one channel of a decoded pixel, in native byte order. A codec converts other types, such as
/// int16 and float64, to float32.
enum class SampleType : uint8_t { uint8, uint16, float32 };

constexpr int get_sample_bytes(SampleType type) { return 1 << static_cast<int>(type); }

/// The sample values that map to 0 and to 1. Values outside the range are clamped, and NaN maps to 0.
struct IntensityRange {
  double low = 0;
  double high = 255;

  bool operator==(const IntensityRange&) const = default;
};

struct Size {
  int width = 0;
  int height = 0;

  constexpr int64_t get_area() const { return int64_t{width} * height; }
  bool operator==(const Size&) const = default;
};

struct Rect {
  int x = 0;
  int y = 0;
  int width = 0;
  int height = 0;

  static constexpr Rect from_size(Size size) { return {0, 0, size.width, size.height}; }
  constexpr int get_right() const { return x + width; }
  constexpr int get_bottom() const { return y + height; }
  constexpr Size size() const { return {width, height}; }
  constexpr bool empty() const { return width <= 0 || height <= 0; }
  constexpr bool contains(int column, int row) const {
    return column >= x && column < get_right() && row >= y && row < get_bottom();
  }
  bool operator==(const Rect&) const = default;
};

constexpr Rect intersect_rects(Rect a, Rect b) {
  const int x = std::max(a.x, b.x);
  const int y = std::max(a.y, b.y);
  return {x, y, std::min(a.get_right(), b.get_right()) - x, std::min(a.get_bottom(), b.get_bottom()) - y};
}

/// Returns the smallest rectangle that contains both `a` and `b`.
constexpr Rect get_bounding_rect(Rect a, Rect b) {
  if (a.empty() || b.empty()) return a.empty() ? b : a;
  const int x = std::min(a.x, b.x);
  const int y = std::min(a.y, b.y);
  return {x, y, std::max(a.get_right(), b.get_right()) - x, std::max(a.get_bottom(), b.get_bottom()) - y};
}

/// A non-owning view of interleaved pixels that cover `region` of an image.
struct ImageView {
  const uint8_t* data = nullptr;  ///< The region's top left pixel.
  ptrdiff_t stride = 0;           ///< The row stride in bytes.
  int channel_count = 3;
  Rect region;
  SampleType sample_type = SampleType::uint8;

  constexpr int get_pixel_bytes() const { return channel_count * get_sample_bytes(sample_type); }
  /// Returns the size of one row of the region, without padding.
  constexpr size_t get_row_bytes() const { return static_cast<size_t>(region.width) * get_pixel_bytes(); }
  /// Returns the pixel at (x, y) in the coordinates of the entire image.
  constexpr const uint8_t* at(int x, int y) const {
    return data + (y - region.y) * stride + static_cast<ptrdiff_t>(x - region.x) * get_pixel_bytes();
  }
};

}  // namespace headrace
