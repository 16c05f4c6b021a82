#pragma once

#include "image/buffer.hpp"
#include "image/pixels.hpp"

namespace headrace::cpu {

/// The number of floats in the widest SIMD vector that a kernel uses.
constexpr int max_lane_count = 16;

constexpr ptrdiff_t round_up_to_vector(ptrdiff_t count) {
  return (count + max_lane_count - 1) / max_lane_count * max_lane_count;
}

/// A non-owning view of an image between stages, with one float plane per channel. Rows are aligned and
/// padded to a multiple of the vector width. Kernels may write any value to the padding, and may read one
/// vector before and after a plane.
struct PlanarImage {
  float* data = nullptr;
  Size size;
  int channel_count = 0;

  /// Returns a view of `buffer`, which gets capacity for at least three channels.
  static PlanarImage from_buffer(Buffer& buffer, Size size, int channel_count) {
    PlanarImage image{nullptr, size, channel_count};
    image.data =
        buffer.reserve<float>(std::max(channel_count, 3) * image.get_plane_stride() + max_lane_count) +
        max_lane_count;
    return image;
  }

  ptrdiff_t get_row_stride() const { return round_up_to_vector(size.width); }
  /// Returns the number of floats in one plane, including padding.
  ptrdiff_t get_plane_size() const { return get_row_stride() * size.height; }
  /// Returns the distance between planes in floats. The extra gap avoids cache set conflicts between planes
  /// with power-of-two sizes.
  ptrdiff_t get_plane_stride() const { return get_plane_size() + 5 * max_lane_count; }
  float* get_row(int channel, int y = 0) const {
    return data + channel * get_plane_stride() + y * get_row_stride();
  }
  /// Returns one channel as a grayscale image.
  PlanarImage get_plane(int channel) const { return {get_row(channel), size, 1}; }
};

/// A non-owning view of an image with one 32-bit word per pixel: a float for grayscale, or three 10-bit
/// fixed-point fields with two fractional bits for color. It needs a third of the memory of a PlanarImage,
/// and one load reads all channels of two adjacent pixels.
struct PackedImage {
  int32_t* data = nullptr;
  Size size;
  int channel_count = 0;
  ptrdiff_t stride = 0;

  /// Returns a view of `buffer`. Kernels write full vectors, so each row has one vector of extra capacity. An
  /// odd number of vectors per row avoids cache set conflicts between rows.
  static PackedImage from_buffer(Buffer& buffer, Size size, int channel_count) {
    const ptrdiff_t stride = (round_up_to_vector(size.width) + max_lane_count) | max_lane_count;
    return {buffer.reserve<int32_t>(stride * size.height), size, channel_count, stride};
  }

  int32_t* get_row(int y) const { return data + y * stride; }
  /// Returns a view of `area`. Writing to it may overwrite up to one vector of pixels to its right.
  PackedImage get_window(Rect area) const {
    return {get_row(area.y) + area.x, area.size(), channel_count, stride};
  }
};

}  // namespace headrace::cpu
