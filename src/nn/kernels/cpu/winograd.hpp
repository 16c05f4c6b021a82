#pragma once

#include <cstdint>

// The transforms of Winograd's convolution F(2x2, 3x3), from Lavin and Gray, "Fast Algorithms for
// Convolutional Neural Networks". A tile is 2x2 output pixels, or one 3x3 filter. Its transform has 16 values
// per channel, so a convolution becomes 16 matrix products, with 16 multiplications per tile instead of 36.

namespace headrace {

constexpr int winograd_plane_count = 16;
/// Channel counts must be multiples of this, which is the lane count of the widest SIMD vector.
constexpr int winograd_channel_multiple = 16;

enum class WinogradTransform {
  // These read `images` and write `planes`.
  input,
  filter,
  output_gradient,
  // These read `planes` and write `images`.
  output,
  filter_gradient,
};

/// What the output transform applies before it writes, in this order.
struct WinogradEpilogue {
  const float* bias = nullptr;      ///< [channel_count]. If it is null, nothing is applied.
  const float* residual = nullptr;  ///< Null, or an array of the shape of the images.
  bool has_relu = false;
};

/// Consecutive tiles of contiguous images [N, height, width, channel_count], in row-major order. For filters,
/// each 3x3 image is one tile.
struct WinogradTiles {
  float* images = nullptr;
  int height = 0;
  int width = 0;
  int channel_count = 0;
  int64_t first_tile = 0;
  int64_t tile_count = 0;
  float* planes = nullptr;  ///< Contiguous [16, tile_count, channel_count].
  /// Permutes the planes, so that their product with transformed filters applies those filters flipped.
  bool flips_filters = false;
  WinogradEpilogue epilogue;
};

/// Runs on the OpenMP threads.
void apply_winograd_transform(WinogradTransform transform, const WinogradTiles& tiles);

}  // namespace headrace
