#pragma once

#include <functional>

#include "image/plan/scalar_pixel_ops.hpp"
#include "support/high_precision.hpp"

namespace headrace::testing {

/// An image with straightforward, unfused operations, which serves as the reference for plans and kernels.
struct ReferenceImage {
  Size size;
  int channel_count = 3;
  std::vector<float> values;  ///< The intensities, indexed as [channel][y][x].

  float at(int c, int x, int y) const { return values.at((c * size.height + y) * size.width + x); }

  static ReferenceImage from_function(Size size, int channel_count,
                                      const std::function<float(int, int, int)>& compute_value) {
    ReferenceImage image{size, channel_count};
    for (int c = 0; c < channel_count; ++c) {
      for (int y = 0; y < size.height; ++y) {
        for (int x = 0; x < size.width; ++x) image.values.push_back(compute_value(c, x, y));
      }
    }
    return image;
  }

  static ReferenceImage from_image(const TestImage& image, int channel_count, IntensityRange range = {}) {
    return from_function(image.size, channel_count, [&](int c, int x, int y) {
      return read_intensity(image.get_view(), range, c % image.channel_count, x, y);
    });
  }

  ReferenceImage map_pixels(const std::function<float(int, int, int)>& compute_value) const {
    return from_function(size, channel_count, compute_value);
  }

  ReferenceImage transpose() const {
    return from_function({size.height, size.width}, channel_count,
                         [&](int c, int x, int y) { return at(c, y, x); });
  }

  static int map_border_index(int i, int length, PaddingMode padding_mode) {
    const int edge_repeat = padding_mode == PaddingMode::symmetric ? 1 : 0;
    if (padding_mode == PaddingMode::edge || length == 1) return std::clamp(i, 0, length - 1);
    while (i < 0 || i >= length) i = i < 0 ? -i - edge_repeat : 2 * length - 2 + edge_repeat - i;
    return i;
  }

  ReferenceImage crop_or_pad(Rect area, PaddingMode padding_mode, float fill) const {
    return from_function(area.size(), channel_count, [&](int c, int x, int y) {
      if (padding_mode == PaddingMode::constant && !Rect::from_size(size).contains(area.x + x, area.y + y))
        return fill;
      return at(c, map_border_index(area.x + x, size.width, padding_mode),
                map_border_index(area.y + y, size.height, padding_mode));
    });
  }

  ReferenceImage resize_width(int width, Interpolation interpolation, bool antialias,
                              bool clamps_output) const {
    if (width == size.width) return *this;
    const float scale = static_cast<float>(size.width) / static_cast<float>(width);
    const double support_scale = antialias ? std::max(scale, 1.F) : 1;
    const double a = antialias ? -0.5 : -0.75;
    return from_function({width, size.height}, channel_count, [&](int c, int x, int y) -> float {
      const float center =
          (static_cast<float>(x) + (interpolation == Interpolation::nearest ? 0 : 0.5F)) * scale;
      if (interpolation == Interpolation::nearest || interpolation == Interpolation::nearest_exact)
        return at(c, std::min(static_cast<int>(center), size.width - 1), y);
      double sum = 0;
      double weight_sum = 0;
      for (int i = antialias ? 0 : -2; i < size.width + (antialias ? 0 : 2); ++i) {
        const double distance = std::abs(i + 0.5 - center) / support_scale;
        if (distance >= 2) continue;
        const double cubic_weight =
            distance < 1 ? (a + 2) * distance * distance * distance - (a + 3) * distance * distance + 1
                         : a * (distance * distance * distance - 5 * distance * distance + 8 * distance - 4);
        const double weight =
            interpolation == Interpolation::bicubic ? cubic_weight : std::max(1 - distance, 0.0);
        sum += weight * at(c, std::clamp(i, 0, size.width - 1), y);
        weight_sum += weight;
      }
      return static_cast<float>(clamps_output ? std::clamp(sum / weight_sum, 0.0, 255.0) : sum / weight_sum);
    });
  }

  ReferenceImage blur_horizontally(float sigma, int radius) const {
    return map_pixels([&](int c, int x, int y) {
      double sum = 0;
      double weight_sum = 0;
      for (int k = -radius; k <= radius; ++k) {
        const double weight = std::exp(-k * k / (2.0 * sigma * sigma));
        sum += weight * at(c, map_border_index(x + k, size.width, PaddingMode::reflect), y);
        weight_sum += weight;
      }
      return static_cast<float>(sum / weight_sum);
    });
  }

  ReferenceImage sharpen(float factor) const {
    return map_pixels([&](int c, int x, int y) {
      if (!Rect{1, 1, size.width - 2, size.height - 2}.contains(x, y))
        return scalar::clamp_intensity(at(c, x, y));
      float window_sum = 0;
      for (int i = 0; i < 9; ++i) window_sum += at(c, x + i % 3 - 1, y + i / 3 - 1);
      return scalar::sharpen_value(at(c, x, y), window_sum, factor);
    });
  }

  scalar::Rgb get_pixel(int x, int y) const {
    return {at(0, x, y), at(1 % channel_count, x, y), at(2 % channel_count, x, y)};
  }

  ReferenceImage scale_each_channel_about_mean(float factor) const {
    std::vector<double> means(channel_count);
    for (size_t i = 0; i < values.size(); ++i)
      means[i / size.get_area()] += values[i] / static_cast<double>(size.get_area());
    return map_pixels([&](int c, int x, int y) {
      return scalar::scale_about_pivot(at(c, x, y), static_cast<float>(means[c]), factor);
    });
  }

  ReferenceImage adjust_color(ColorOp op, float amount) const {
    if (channel_count != 3 && requires_rgb(op)) return *this;
    if (channel_count != 3 && op == ColorOp::contrast) return scale_each_channel_about_mean(amount);
    double sum = 0;
    for (int i = 0; i < size.get_area(); ++i)
      sum += scalar::compute_gray(get_pixel(i % size.width, i / size.width));
    return map_pixels([&](int c, int x, int y) {
      const auto [r, g, b] =
          scalar::apply_color_op(op, amount, static_cast<float>(sum / static_cast<double>(size.get_area())),
                                 channel_count == 3 ? get_pixel(x, y) : scalar::Rgb{at(c, x, y)});
      return channel_count == 3 ? std::array{r, g, b}[c] : r;
    });
  }

  ReferenceImage apply_warp(const Warp& warp) const {
    return from_function(warp.size, channel_count, [&](int c, int x, int y) {
      const auto read_pixel = [&](float column, float row) {
        return at(c, static_cast<int>(column), static_cast<int>(row));
      };
      return scalar::sample_warped_value(
          warp, scalar::warp_point(warp, static_cast<float>(x), static_cast<float>(y)), size, warp.fill[c],
          read_pixel);
    });
  }
};

}  // namespace headrace::testing
