#include "nn/kernels/cpu/winograd.hpp"

#include <array>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nn/kernels/cpu/winograd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using D = hn::CappedTag<float, winograd_channel_multiple>;
using V = hn::Vec<D>;
using enum WinogradTransform;

// The side of the square of image pixels that a transform reads or writes.
template <WinogradTransform Transform>
constexpr int window_size = Transform == input                                    ? 4
                            : Transform == filter || Transform == filter_gradient ? 3
                                                                                  : 2;

// Multiplies one row or column by the paper's matrix: B^T, G, A, A^T or G^T.
template <WinogradTransform Transform>
HWY_INLINE void transform_line(const V* in, V* out, int out_stride) {
  const auto store_line = [&](auto... values) {
    int index = 0;
    ((out[index++ * out_stride] = values), ...);
  };
  const V half = hn::Set(D(), 0.5F);
  if constexpr (Transform == input) {
    store_line(in[0] - in[2], in[1] + in[2], in[2] - in[1], in[1] - in[3]);
  } else if constexpr (Transform == filter) {
    store_line(in[0], (in[0] + in[2] + in[1]) * half, (in[0] + in[2] - in[1]) * half, in[2]);
  } else if constexpr (Transform == output_gradient) {
    store_line(in[0], in[0] + in[1], in[0] - in[1], hn::Neg(in[1]));
  } else if constexpr (Transform == output) {
    store_line(in[0] + in[1] + in[2], in[1] - in[2] - in[3]);
  } else {
    store_line(in[0] + (in[1] + in[2]) * half, (in[1] - in[2]) * half, (in[1] + in[2]) * half + in[3]);
  }
}

HWY_INLINE V apply_epilogue(const WinogradEpilogue& epilogue, V value, int channel, int64_t pixel_offset) {
  value += hn::LoadU(D(), epilogue.bias + channel);
  if (epilogue.residual != nullptr) value += hn::LoadU(D(), epilogue.residual + pixel_offset + channel);
  return epilogue.has_relu ? hn::IfThenZeroElse(value < hn::Zero(D()), value) : value;
}

// `outside_pixel` stands for the pixels outside the image: it holds zeros to read, or receives writes.
template <WinogradTransform Transform>
void transform_tile(const WinogradTiles& tiles, int64_t tile_offset, float* outside_pixel) {
  constexpr int size = window_size<Transform>;
  constexpr int step = size == 3 ? 3 : 2;
  constexpr bool reads_images = Transform != output && Transform != filter_gradient;
  const int64_t column_count = (tiles.width + step - 1) / step;
  const int64_t row_count = (tiles.height + step - 1) / step;
  const int64_t tile_index = tiles.first_tile + tile_offset;
  const int64_t left = tile_index % column_count * step - (Transform == input ? 1 : 0);
  const int64_t top = tile_index / column_count % row_count * step - (Transform == input ? 1 : 0);
  const int64_t first_image_row = tile_index / column_count / row_count * tiles.height;
  std::array<float*, winograd_plane_count> pixels{};
  for (int index = 0; index < size * size; ++index) {
    const int64_t x = left + index % size;
    const int64_t y = top + index / size;
    const bool is_inside = x >= 0 && y >= 0 && x < tiles.width && y < tiles.height;
    pixels[index] = is_inside ? tiles.images + ((first_image_row + y) * tiles.width + x) * tiles.channel_count
                              : outside_pixel;
  }
  // Flipping a filter swaps the first and the last row and column of its transform.
  const std::array order = tiles.flips_filters ? std::array{3, 1, 2, 0} : std::array{0, 1, 2, 3};
  std::array<float*, winograd_plane_count> planes{};
  for (int index = 0; index < winograd_plane_count; ++index)
    planes[index] =
        tiles.planes +
        ((4 * order[index / 4] + order[index % 4]) * tiles.tile_count + tile_offset) * tiles.channel_count;

  const auto& sources = reads_images ? pixels : planes;
  const auto& destinations = reads_images ? planes : pixels;
  constexpr int input_size = reads_images ? size : 4;
  constexpr int output_size = reads_images ? 4 : size;
  for (int channel = 0; channel < tiles.channel_count; channel += hn::MaxLanes(D())) {
    V line[4];
    V columns[16];
#pragma GCC unroll 4
    for (int y = 0; y < input_size; ++y) {
#pragma GCC unroll 4
      for (int x = 0; x < input_size; ++x) line[x] = hn::LoadU(D(), sources[y * input_size + x] + channel);
      transform_line<Transform>(line, columns + y, 4);
    }
#pragma GCC unroll 4
    for (int x = 0; x < output_size; ++x) {
      transform_line<Transform>(columns + 4 * x, line, 1);
#pragma GCC unroll 4
      for (int y = 0; y < output_size; ++y) {
        float* destination = destinations[y * output_size + x];
        if (Transform == output && tiles.epilogue.bias != nullptr && destination != outside_pixel)
          line[y] = apply_epilogue(tiles.epilogue, line[y], channel, destination - tiles.images);
        hn::StoreU(line[y], D(), destination + channel);
      }
    }
  }
}

void transform_any_tile(WinogradTransform transform, const WinogradTiles& tiles, int64_t tile_offset,
                        float* outside_pixel) {
  constexpr std::array kernels{transform_tile<input>, transform_tile<filter>, transform_tile<output_gradient>,
                               transform_tile<output>, transform_tile<filter_gradient>};
  kernels[static_cast<int>(transform)](tiles, tile_offset, outside_pixel);
}

}  // namespace
}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {

HWY_EXPORT(transform_any_tile);
void apply_winograd_transform(WinogradTransform transform, const WinogradTiles& tiles) {
#pragma omp parallel
  {
    std::vector<float> outside_pixel(tiles.channel_count);
#pragma omp for
    for (int64_t tile_offset = 0; tile_offset < tiles.tile_count; ++tile_offset)
      HWY_DYNAMIC_DISPATCH(transform_any_tile)(transform, tiles, tile_offset, outside_pixel.data());
  }
}

}  // namespace headrace
#endif
