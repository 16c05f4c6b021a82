// Kernels for the stages that filter a pixel's neighborhood.

#include "image/cpu/kernels.hpp"
#include "image/plan/index_mapping.hpp"
#include "image/plan/scalar_pixel_ops.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/cpu/filters.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::HWY_NAMESPACE {
namespace {

#include "image/cpu/simd_types.inc"

// Writes the normalized weights for distances 0 to `radius` from the center.
void compute_gaussian_weights(float sigma, int radius, float* weights) {
  float sum = weights[0] = 1;
  for (int k = 1; k <= radius; ++k) sum += 2 * (weights[k] = scalar::compute_gaussian_weight(k, sigma));
  for (int k = 0; k <= radius; ++k) weights[k] /= sum;
}

// The number of rows that are blurred together. In the vertical pass, they share most of their loads. In the
// horizontal pass, the stores of earlier rows complete before their unaligned loads, which avoids
// store-forwarding stalls.
constexpr int block_height = 4;

// Applies a symmetric filter at tap `center`. If `Radius` is 0, the run-time `radius` is used.
template <int Radius, class TapLoader>
HWY_INLINE V apply_symmetric_filter(TapLoader load_tap, int center, const float* HWY_RESTRICT weights,
                                    int radius) {
  V sum = load_tap(center) * splat(weights[0]);
#pragma GCC unroll 6
  for (int k = 1; k <= (Radius != 0 ? Radius : radius); ++k)
    sum = hn::MulAdd(load_tap(center - k) + load_tap(center + k), splat(weights[k]), sum);
  return sum;
}

struct RowTaps {
  const float* const* rows;
  int x;
  HWY_INLINE V operator()(int row) const { return load_vector(rows[row] + x); }
};

struct ColumnTaps {
  const float* row;
  HWY_INLINE V operator()(int x) const { return load_vector(row + x); }
};

template <int Radius>
void blur_vertically(const float* const* rows, const float* weights, int radius, int width, float* out,
                     ptrdiff_t stride) {
  for (int x = 0; x < width; x += lane_count) {
    V sums[block_height];
#pragma GCC unroll 4
    for (int i = 0; i < block_height; ++i)
      sums[i] = apply_symmetric_filter<Radius>(RowTaps{rows, x}, i, weights, radius);
#pragma GCC unroll 4
    for (int i = 0; i < block_height; ++i) store_vector(sums[i], out + i * stride + x);
  }
}

template <int Radius>
void blur_horizontally(const float* row, const float* weights, int radius, int width,
                       float* HWY_RESTRICT out) {
  for (int x = 0; x < width; x += lane_count)
    store_vector(apply_symmetric_filter<Radius>(ColumnTaps{row}, x, weights, radius), out + x);
}

void blur_image(const Blur& stage, const PlanarImage& in, const PlanarImage& out, Scratch& scratch,
                const OutputWriter* writer) {
  constexpr std::array vertical_kernels{blur_vertically<0>, blur_vertically<1>, blur_vertically<2>,
                                        blur_vertically<3>, blur_vertically<4>, blur_vertically<5>,
                                        blur_vertically<6>};
  constexpr std::array horizontal_kernels{blur_horizontally<0>, blur_horizontally<1>, blur_horizontally<2>,
                                          blur_horizontally<3>, blur_horizontally<4>, blur_horizontally<5>,
                                          blur_horizontally<6>};
  const auto [width, height] = in.size;
  const int radius_x = stage.radius_x;
  const int radius_y = stage.radius_y;
  const auto horizontal_kernel = horizontal_kernels[radius_x < std::ssize(horizontal_kernels) ? radius_x : 0];
  const auto vertical_kernel = vertical_kernels[radius_y < std::ssize(vertical_kernels) ? radius_y : 0];

  auto* weights_x = scratch.tables.reserve<float>(radius_x + radius_y + 2);
  float* weights_y = weights_x + radius_x + 1;
  compute_gaussian_weights(stage.sigma, radius_x, weights_x);
  compute_gaussian_weights(stage.sigma, radius_y, weights_y);

  const ptrdiff_t margin = round_up_to_vector(radius_x);
  const ptrdiff_t stride = in.get_row_stride() + 2 * margin;
  float* block = scratch.strip.reserve<float>(block_height * stride) + margin;
  const ptrdiff_t row_count = height + block_height + 2 * radius_y;
  const float** rows = scratch.image.reserve<const float*>(in.channel_count * row_count) + radius_y;
  for (int c = 0; c < in.channel_count; ++c) {
    for (int y = -radius_y; y < row_count - radius_y; ++y)
      rows[c * row_count + y] = in.get_row(c, get_padded_index(y, height, PaddingMode::reflect));
  }

  for (int y = 0; y < height; y += block_height) {
    for (int c = 0; c < in.channel_count; ++c) {
      vertical_kernel(rows + c * row_count + y, weights_y, radius_y, width, block, stride);
      for (int k = 1; k <= radius_x; ++k) {
        const int reflected_offset = k < width ? k : get_padded_index(k, width, PaddingMode::reflect);
        for (float* block_row = block; block_row < block + block_height * stride; block_row += stride) {
          block_row[-k] = block_row[reflected_offset];
          block_row[width - 1 + k] = block_row[width - 1 - reflected_offset];
        }
      }
      for (int i = 0; i < std::min(block_height, height - y); ++i)
        horizontal_kernel(block + i * stride, weights_x, radius_x, width, out.get_row(c, y + i));
    }
    if (writer != nullptr) (*writer)(out, y, std::min(y + block_height, height));
  }
}

HWY_INLINE V sum_three_columns(const float* center) {
  return load_vector(center - 1) + load_vector(center) + load_vector(center + 1);
}

void sharpen_plane(float factor, const PlanarImage& in, const PlanarImage& out) {
  const auto [width, height] = in.size;
  const ptrdiff_t stride = in.get_row_stride();
  for (int y = 0; y < height; ++y) {
    const float* input_row = in.get_row(0, y);
    float* output_row = out.get_row(0, y);
    const bool is_edge_row = y == 0 || y == height - 1;
    for (int x = 0; x < width; x += lane_count) {
      const float* center = input_row + x;
      store_vector(is_edge_row
                       ? clamp_intensity(load_vector(center))
                       : sharpen_value(load_vector(center),
                                       sum_three_columns(center - stride) + sum_three_columns(center) +
                                           sum_three_columns(center + stride),
                                       factor),
                   output_row + x);
    }
    for (const int x : {0, width - 1}) output_row[x] = scalar::clamp_intensity(input_row[x]);
  }
}

}  // namespace
}  // namespace headrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::cpu {

HWY_EXPORT(blur_image);
void apply_blur(const Blur& stage, const PlanarImage& in, const PlanarImage& out, Scratch& scratch,
                const OutputWriter* writer) {
  HWY_DYNAMIC_DISPATCH(blur_image)(stage, in, out, scratch, writer);
}

HWY_EXPORT(sharpen_plane);
void apply_sharpen(const Sharpen& stage, const PlanarImage& in, const PlanarImage& out) {
  for (int c = 0; c < in.channel_count; ++c)
    HWY_DYNAMIC_DISPATCH(sharpen_plane)(stage.factor, in.get_plane(c), out.get_plane(c));
}

}  // namespace headrace::cpu
#endif
