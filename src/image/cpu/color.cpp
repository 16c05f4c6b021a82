// Kernels for the pointwise stages.

#include "image/cpu/kernels.hpp"
#include "image/plan/scalar_pixel_ops.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/cpu/color.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::HWY_NAMESPACE {
namespace {

#include "image/cpu/simd_types.inc"

// A chunk of about this many floats per plane stays in the L1 cache for all steps of a color chain.
constexpr ptrdiff_t chunk_length = 512;

template <int ChannelCount>
HWY_INLINE Rgb load_pixel(const float* data, ptrdiff_t plane_stride) {
  return {load_vector(data), load_vector(ChannelCount == 3 ? data + plane_stride : data),
          load_vector(ChannelCount == 3 ? data + 2 * plane_stride : data)};
}

template <int ChannelCount, ColorOp Op>
void adjust_chunk(float* data, ptrdiff_t plane_stride, ptrdiff_t value_count, float amount, float mean) {
  for (const float* end = data + value_count; data < end; data += lane_count) {
    const Rgb pixel = apply_color_op(Op, amount, mean, load_pixel<ChannelCount>(data, plane_stride));
    store_vector(pixel.r, data);
    if constexpr (ChannelCount == 3) {
      store_vector(pixel.g, data + plane_stride);
      store_vector(pixel.b, data + 2 * plane_stride);
    }
  }
}

// Runs solarize or posterize, the two operations whose 8-bit definitions round.
void adjust_high_precision_rows(ColorStep step, const PlanarImage& image, int begin, int end) {
  for (int c = 0; c < image.channel_count; ++c) {
    const float* data_end = image.get_row(c, end);
    for (float* data = image.get_row(c, begin); data < data_end; data += lane_count) {
      const V value = load_vector(data);
      store_vector(step.op == ColorOp::solarize ? solarize_high_precision_value(value, step.amount)
                                                : posterize_high_precision_value(value, step.amount),
                   data);
    }
  }
}

template <int ChannelCount>
float compute_gray_mean(const PlanarImage& image) {
  const ptrdiff_t plane_stride = image.get_plane_stride();
  const int vectorized_width = image.size.width / lane_count * lane_count;
  const auto tail_mask = hn::FirstN(D(), image.size.width - vectorized_width);
  V total = splat(0);
  for (int y = 0; y < image.size.height; ++y) {
    const float* row = image.get_row(0, y);
    V row_sum = hn::IfThenElseZero(
        tail_mask, compute_gray(load_pixel<ChannelCount>(row + vectorized_width, plane_stride)));
    for (int x = 0; x < vectorized_width; x += lane_count)
      row_sum = row_sum + compute_gray(load_pixel<ChannelCount>(row + x, plane_stride));
    total = total + row_sum;
  }
  return hn::GetLane(hn::SumOfLanes(D(), total)) / static_cast<float>(image.size.get_area());
}

template <int ChannelCount>
void run_color_chain(const ColorChain& stage, const PlanarImage& image, bool is_high_precision,
                     const OutputWriter* writer) {
  using enum ColorOp;
  constexpr std::array op_kernels{
      adjust_chunk<ChannelCount, brightness>,  adjust_chunk<ChannelCount, contrast>,
      adjust_chunk<ChannelCount, saturation>,  adjust_chunk<ChannelCount, hue>,
      adjust_chunk<ChannelCount, grayscale>,   adjust_chunk<ChannelCount, solarize>,
      adjust_chunk<ChannelCount, posterize>,   adjust_chunk<ChannelCount, hsv_saturation>,
      adjust_chunk<ChannelCount, hsv_value>,   adjust_chunk<ChannelCount, ColorOp::permute>,
      adjust_chunk<ChannelCount, solarize_add>};
  float mean = stage.steps[0].op == contrast ? compute_gray_mean<ChannelCount>(image) : 0;
  // The weights of `compute_gray` sum to 0.9999, which is an error of several 16-bit levels.
  if (ChannelCount == 1 && is_high_precision) mean /= scalar::compute_gray({1, 1, 1});
  const auto rows_per_chunk = static_cast<int>(std::max<ptrdiff_t>(chunk_length / image.get_row_stride(), 1));
  for (int y = 0; y < image.size.height; y += rows_per_chunk) {
    const int end = std::min(y + rows_per_chunk, image.size.height);
    for (int i = 0; i < stage.step_count; ++i) {
      const auto [op, amount] = stage.steps[i];
      if (is_high_precision && (op == solarize || op == posterize)) {
        adjust_high_precision_rows(stage.steps[i], image, y, end);
        continue;
      }
      op_kernels[static_cast<int>(op)](image.get_row(0, y), image.get_plane_stride(),
                                       (end - y) * image.get_row_stride(), amount, mean);
    }
    if (writer != nullptr) (*writer)(image, y, end);
  }
}

void adjust_image_colors(const ColorChain& stage, const PlanarImage& image, bool is_high_precision,
                         const OutputWriter* writer) {
  if (image.channel_count == 3) return run_color_chain<3>(stage, image, is_high_precision, writer);
  if (image.channel_count == 1) return run_color_chain<1>(stage, image, is_high_precision, writer);
  for (int c = 0; c < image.channel_count; ++c)
    run_color_chain<1>(stage, image.get_plane(c), is_high_precision, nullptr);
  if (writer != nullptr) (*writer)(image, 0, image.size.height);
}

void rescale_image(const Rescale& stage, const PlanarImage& image) {
  for (int c = 0; c < image.channel_count; ++c) {
    const V scale = splat(stage.scale[c]);
    const V bias = splat(stage.bias[c]);
    float* end = image.get_row(c) + image.get_plane_size();
    for (float* data = image.get_row(c); data < end; data += lane_count)
      store_vector(hn::MulAdd(load_vector(data), scale, bias), data);
  }
}

void autocontrast_plane(const PlanarImage& image, bool is_high_precision) {
  const V first_value = splat(image.data[0]);
  V low = first_value;
  V high = first_value;
  for (int y = 0; y < image.size.height; ++y) {
    for (int x = 0; x < image.size.width; x += lane_count) {
      const V value = hn::IfThenElse(hn::FirstN(D(), std::min(lane_count, image.size.width - x)),
                                     load_vector(image.get_row(0, y) + x), first_value);
      low = hn::Min(low, value);
      high = hn::Max(high, value);
    }
  }
  const float min_value = hn::GetLane(hn::MinOfLanes(D(), low));
  const float max_value = hn::GetLane(hn::MaxOfLanes(D(), high));
  float* end = image.data + image.get_plane_size();
  for (float* data = image.data; data < end; data += lane_count)
    store_vector(autocontrast_value(load_vector(data), min_value, max_value, is_high_precision), data);
}

void erase_grid(const Erase& stage, const PlanarImage& image) {
  const GridPattern grid = stage.grid;
  for (int c = 0; c < image.channel_count; ++c) {
    const V value = splat(stage.value[c]);
    for (int y = 0; y < image.size.height; ++y) {
      float* row = image.get_row(c, y);
      V column = hn::Iota(D(), 0);
      for (int x = 0; x < image.size.width; x += lane_count, column = column + splat(lane_count)) {
        const auto is_hole =
            compute_grid_distance(grid, column, splat(static_cast<float>(y))) < splat(grid.hole_ratio);
        store_vector(hn::IfThenElse(is_hole, value, load_vector(row + x)), row + x);
      }
    }
  }
}

void mix_images(const Mix& stage, const PlanarImage& primary, const PlanarImage& other,
                const PlanarImage& out) {
  const Rect area = stage.area;
  const V weight = splat(stage.weight);
  for (int c = 0; c < primary.channel_count; ++c) {
    for (int y = 0; y < primary.size.height; ++y) {
      const float* primary_row = primary.get_row(c, y);
      const float* other_row = other.get_row(c, y);
      float* output_row = out.get_row(c, y);
      const V left = splat(static_cast<float>(area.x));
      const int width = y >= area.y && y < area.get_bottom() ? area.width : 0;
      V column = hn::Iota(D(), 0) - left;
      for (int x = 0; x < primary.size.width; x += lane_count, column = column + splat(lane_count)) {
        const V value = load_vector(primary_row + x);
        store_vector(hn::IfThenElse(make_range_mask(column, width) == splat(0), value,
                                    lerp(load_vector(other_row + x), value, weight)),
                     output_row + x);
      }
    }
  }
}

}  // namespace
}  // namespace headrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::cpu {

HWY_EXPORT(adjust_image_colors);
void apply_color_chain(const ColorChain& stage, const PlanarImage& image, bool is_high_precision,
                       const OutputWriter* writer) {
  HWY_DYNAMIC_DISPATCH(adjust_image_colors)(stage, image, is_high_precision, writer);
}

HWY_EXPORT(rescale_image);
void apply_rescale(const Rescale& stage, const PlanarImage& image) {
  HWY_DYNAMIC_DISPATCH(rescale_image)(stage, image);
}

HWY_EXPORT(autocontrast_plane);
void apply_autocontrast(const PlanarImage& image, bool is_high_precision) {
  for (int c = 0; c < image.channel_count; ++c)
    HWY_DYNAMIC_DISPATCH(autocontrast_plane)(image.get_plane(c), is_high_precision);
}

HWY_EXPORT(mix_images);
void apply_mix(const Mix& stage, const PlanarImage& primary, const PlanarImage& other,
               const PlanarImage& out) {
  HWY_DYNAMIC_DISPATCH(mix_images)(stage, primary, other, out);
}

HWY_EXPORT(erase_grid);
void apply_erase(const Erase& stage, const PlanarImage& image) {
  if (stage.grid.hole_ratio > 0) return HWY_DYNAMIC_DISPATCH(erase_grid)(stage, image);
  for (int c = 0; c < image.channel_count; ++c) {
    for (int y = stage.area.y; y < stage.area.get_bottom(); ++y)
      std::fill_n(image.get_row(c, y) + stage.area.x, stage.area.width, stage.value[c]);
  }
}

}  // namespace headrace::cpu
#endif
