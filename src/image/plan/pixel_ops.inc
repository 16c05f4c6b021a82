// The per-pixel operations that all executors share. Values are intensities on a scale of 0 to 255.
//
// Include this file inside a namespace that defines the type V (a float or a vector of floats), splat(float),
// the functions Abs, Min, Max, MulAdd, Floor, Round and IfThenElse with Highway's semantics, and
// HEADRACE_HOST_DEVICE (the function specifiers). scalar_pixel_ops.hpp defines them for one pixel, and
// cpu/simd_types.inc for a Highway vector.

struct Rgb {
  V r;
  V g;
  V b;
};

HEADRACE_HOST_DEVICE V clamp_intensity(V value) { return Min(Max(value, splat(0)), splat(255)); }

HEADRACE_HOST_DEVICE V compute_gray(Rgb pixel) {
  return MulAdd(pixel.b, splat(0.114F), MulAdd(pixel.g, splat(0.587F), pixel.r * splat(0.2989F)));
}

HEADRACE_HOST_DEVICE V lerp(V start, V end, V weight) { return MulAdd(end - start, weight, start); }

/// Returns pivot + factor * (value - pivot), clamped to [0, 255].
HEADRACE_HOST_DEVICE V scale_about_pivot(V value, V pivot, float factor) {
  return clamp_intensity(MulAdd(value, splat(factor), pivot * splat(1 - factor)));
}

HEADRACE_HOST_DEVICE Rgb scale_about_pivot(Rgb pixel, V pivot, float factor) {
  return {scale_about_pivot(pixel.r, pivot, factor), scale_about_pivot(pixel.g, pivot, factor),
          scale_about_pivot(pixel.b, pivot, factor)};
}

/// Converts HSV to one RGB channel. Over the hue circle, a channel is `high` for two sixths, falls for one,
/// is `low` for two and rises for one. `hue` is in sixths of the circle and premultiplied by the chroma,
/// which avoids a division. `hue_offset` is also in sixths.
HEADRACE_HOST_DEVICE V compute_channel_from_hue(V hue, float hue_offset, V low, V high) {
  const V chroma = high - low;
  const float wrapped_offset = hue_offset < 0 ? hue_offset + 6 : hue_offset < 6 ? hue_offset : hue_offset - 6;
  const V trough_distance =
      Abs(MulAdd(chroma, splat(-3), Abs(MulAdd(chroma, splat(wrapped_offset - 5), hue))));
  return Min(Max(trough_distance + (low - chroma), low), high);
}

HEADRACE_HOST_DEVICE Rgb shift_hue(Rgb pixel, float hue_shift) {
  const V high = Max(Max(pixel.r, pixel.g), pixel.b);
  const V low = Min(Min(pixel.r, pixel.g), pixel.b);
  const V green_hue = MulAdd(high - low, splat(2), pixel.b - pixel.r);
  const V blue_hue = MulAdd(high - low, splat(4), pixel.r - pixel.g);
  const V hue =
      IfThenElse(high == pixel.r, pixel.g - pixel.b, IfThenElse(high == pixel.g, green_hue, blue_hue));
  return {compute_channel_from_hue(hue, 6 * hue_shift + 5, low, high),
          compute_channel_from_hue(hue, 6 * hue_shift + 3, low, high),
          compute_channel_from_hue(hue, 6 * hue_shift + 1, low, high)};
}

/// Multiplies the HSV saturation by `gain`, and clamps it to 1.
HEADRACE_HOST_DEVICE Rgb scale_saturation(Rgb pixel, float gain) {
  const V high = Max(Max(pixel.r, pixel.g), pixel.b);
  const V factor = Min(splat(gain), high / Max(high - Min(Min(pixel.r, pixel.g), pixel.b), splat(1e-6F)));
  return {lerp(high, pixel.r, factor), lerp(high, pixel.g, factor), lerp(high, pixel.b, factor)};
}

/// Multiplies the HSV value by `gain`, and clamps it to 255.
HEADRACE_HOST_DEVICE Rgb scale_value(Rgb pixel, float gain) {
  const V factor = Min(splat(gain), splat(255) / Max(Max(Max(pixel.r, pixel.g), pixel.b), splat(1e-6F)));
  return {pixel.r * factor, pixel.g * factor, pixel.b * factor};
}

/// Permutes the channels. `order` 0 to 5 selects RGB, RBG, GRB, GBR, BRG or BGR.
HEADRACE_HOST_DEVICE Rgb permute_channels(Rgb pixel, float order) {
  if (order >= 2) pixel = order < 4 ? Rgb{pixel.g, pixel.r, pixel.b} : Rgb{pixel.b, pixel.r, pixel.g};
  return static_cast<int>(order) % 2 == 0 ? pixel : Rgb{pixel.r, pixel.b, pixel.g};
}

HEADRACE_HOST_DEVICE V solarize_value(V value, float threshold) {
  return IfThenElse(Round(value) < splat(threshold), value, splat(255) - value);
}

HEADRACE_HOST_DEVICE V posterize_value(V value, float bit_count) {
  const auto step = static_cast<float>(256 >> static_cast<int>(bit_count));
  return Floor(Round(clamp_intensity(value)) * splat(1 / step)) * splat(step);
}

HEADRACE_HOST_DEVICE V solarize_add_value(V value, float amount) {
  return IfThenElse(Round(value) < splat(128), Min(value + splat(amount), splat(255)), value);
}

// The next three functions follow torchvision's definitions for float tensors.

HEADRACE_HOST_DEVICE V solarize_high_precision_value(V value, float threshold) {
  return IfThenElse(value < splat(threshold), value, splat(255) - value);
}

HEADRACE_HOST_DEVICE V posterize_high_precision_value(V value, float bit_count) {
  const auto level_count = static_cast<float>(1 << static_cast<int>(bit_count));
  const V level = Floor(clamp_intensity(value) / splat(255) * splat(level_count));
  return Min(level, splat(level_count - 1)) * splat(255 / level_count);
}

/// Returns the index of the value's bin, of 256 bins of equal width.
HEADRACE_HOST_DEVICE V quantize_high_precision_value(V value) {
  return Floor(value / splat(255) * splat(255.999F));
}

/// Applies one color operation. For a grayscale image, all three channels of `pixel` are equal. Only contrast
/// uses `mean`.
HEADRACE_HOST_DEVICE Rgb apply_color_op(ColorOp op, float amount, float mean, Rgb pixel) {
  switch (op) {
    case ColorOp::brightness:
      return scale_about_pivot(pixel, splat(0), amount);
    case ColorOp::contrast:
      return scale_about_pivot(pixel, splat(mean), amount);
    case ColorOp::saturation:
      return scale_about_pivot(pixel, compute_gray(pixel), amount);
    case ColorOp::hue:
      return shift_hue(pixel, amount);
    case ColorOp::grayscale:
      return {compute_gray(pixel), compute_gray(pixel), compute_gray(pixel)};
    case ColorOp::solarize:
      return {solarize_value(pixel.r, amount), solarize_value(pixel.g, amount),
              solarize_value(pixel.b, amount)};
    case ColorOp::posterize:
      return {posterize_value(pixel.r, amount), posterize_value(pixel.g, amount),
              posterize_value(pixel.b, amount)};
    case ColorOp::hsv_saturation:
      return scale_saturation(pixel, amount);
    case ColorOp::hsv_value:
      return scale_value(pixel, amount);
    case ColorOp::permute:
      return permute_channels(pixel, amount);
    case ColorOp::solarize_add:
      return {solarize_add_value(pixel.r, amount), solarize_add_value(pixel.g, amount),
              solarize_add_value(pixel.b, amount)};
  }
  return pixel;
}

/// Sharpens an interior pixel. `neighborhood_sum` is the sum of its 3x3 neighborhood.
HEADRACE_HOST_DEVICE V sharpen_value(V center, V neighborhood_sum, float factor) {
  return scale_about_pivot(center, MulAdd(center, splat(4), neighborhood_sum) * splat(1.F / 13), factor);
}

/// Maps the channel's minimum `low` and maximum `high` to 0 and 255.
HEADRACE_HOST_DEVICE V autocontrast_value(V value, float low, float high, bool is_high_precision = false) {
  // A constant channel is left unchanged. The tolerance allows for the rounding errors of resampling, and is
  // less than one 8-bit or 16-bit level.
  const float tolerance = is_high_precision ? 1e-3F : 0.5F;
  return clamp_intensity(high - low < tolerance ? value : (value - splat(low)) * splat(255 / (high - low)));
}

struct Point {
  V x;
  V y;
};

HEADRACE_HOST_DEVICE Point warp_point(const Warp& warp, V x, V y) {
  const auto& m = warp.matrix;
  const Point point{MulAdd(x, splat(m[0]), MulAdd(y, splat(m[1]), splat(m[2]))),
                    MulAdd(x, splat(m[3]), MulAdd(y, splat(m[4]), splat(m[5])))};
  if (!warp.is_projective()) return point;
  const auto& d = warp.denominator;
  const V denominator = MulAdd(x, splat(d[0]), MulAdd(y, splat(d[1]), splat(d[2])));
  // The horizon maps to a finite point outside the image.
  const V scale = splat(1) / IfThenElse(denominator == splat(0), splat(1e-20F), denominator);
  return {point.x * scale, point.y * scale};
}

/// Returns a value that is less than `grid.hole_ratio` if pixel (x, y) is in a hole.
HEADRACE_HOST_DEVICE V compute_grid_distance(const GridPattern& grid, V x, V y) {
  const auto& m = grid.matrix;
  const V cell_x = MulAdd(x, splat(m[0]), MulAdd(y, splat(m[1]), splat(m[2])));
  const V cell_y = MulAdd(x, splat(m[3]), MulAdd(y, splat(m[4]), splat(m[5])));
  return Max(cell_x - Floor(cell_x), cell_y - Floor(cell_y));
}

/// Returns 1 if the integer-valued `index` is in [0, length), otherwise 0.
HEADRACE_HOST_DEVICE V make_range_mask(V index, int length) {
  return Min(Max(Min(index + splat(1), splat(static_cast<float>(length)) - index), splat(0)), splat(1));
}

HEADRACE_HOST_DEVICE V clamp_index(V index, int length) {
  return Min(Max(index, splat(0)), splat(static_cast<float>(length - 1)));
}

/// Returns the first of the two adjacent pixels that a bilinear warp reads along an axis. Both are in range
/// if `length` is at least 2.
HEADRACE_HOST_DEVICE V get_first_tap(V position, int length) {
  return clamp_index(Floor(position), length > 1 ? length - 1 : 1);
}

/// The bilinear weights of the 2x2 pixels that start at the first taps, and of the fill value.
struct BilinearWeights {
  V upper_left;
  V upper_right;
  V lower_left;
  V lower_right;
  V fill;
};

HEADRACE_HOST_DEVICE BilinearWeights compute_bilinear_weights(const Warp& warp, Point position,
                                                              Size input_size) {
  const V dx = position.x - get_first_tap(position.x, input_size.width);
  const V dy = position.y - get_first_tap(position.y, input_size.height);
  const V left = Max(splat(1) - Abs(dx), splat(0));
  const V right = Max(splat(input_size.width > 1 ? 1 : 0) - Abs(dx - splat(1)), splat(0));
  V upper = Max(splat(1) - Abs(dy), splat(0));
  V lower = Max(splat(input_size.height > 1 ? 1 : 0) - Abs(dy - splat(1)), splat(0));
  const V coverage = (left + right) * (upper + lower);
  if (warp.fade_edge_to_black) {
    upper = upper * coverage;
    lower = lower * coverage;
  }
  return {upper * left, upper * right, lower * left, lower * right, splat(1) - coverage};
}

HEADRACE_HOST_DEVICE V interpolate_bilinear(const BilinearWeights& weights, V upper_left, V upper_right,
                                            V lower_left, V lower_right, float fill) {
  const V upper = MulAdd(weights.upper_left, upper_left,
                         MulAdd(weights.upper_right, upper_right, weights.fill * splat(fill)));
  return MulAdd(weights.lower_left, lower_left, MulAdd(weights.lower_right, lower_right, upper));
}

/// The four taps of a bicubic warp along one axis. They extend up to two pixels beyond the image.
struct CubicTaps {
  V first_index;
  V weights[4];
  V coverage;  ///< 1 if the position is inside the image, otherwise 0.
};

HEADRACE_HOST_DEVICE CubicTaps compute_cubic_taps(V position, int length) {
  const V clamped_position = Min(Max(position, splat(-1)), splat(static_cast<float>(length) - 0.5F));
  const V t = clamped_position - Floor(clamped_position);
  const V s = splat(1) - t;
  // Pillow's warps use the cubic convolution kernel with a = -1.
  const V product = s * t;
  return {Floor(clamped_position) - splat(1),
          {splat(0) - product * s, MulAdd(product, s, s), MulAdd(product, t, t), splat(0) - product * t},
          make_range_mask(Floor(position + splat(0.5F)), length)};
}

/// Returns one channel of a warped pixel. `read_pixel(x, y)` returns the input at integer coordinates within
/// `input_size`.
template <class Reader>
HEADRACE_HOST_DEVICE V sample_warped_value(const Warp& warp, Point position, Size input_size, float fill,
                                           Reader read_pixel) {
  if (warp.interpolation == Interpolation::bicubic) {
    const CubicTaps x_taps = compute_cubic_taps(position.x, input_size.width);
    const CubicTaps y_taps = compute_cubic_taps(position.y, input_size.height);
    V sum = splat(0);
    for (int j = 0; j < 4; ++j) {
      const V y = clamp_index(y_taps.first_index + splat(static_cast<float>(j)), input_size.height);
      for (int i = 0; i < 4; ++i) {
        const V x = clamp_index(x_taps.first_index + splat(static_cast<float>(i)), input_size.width);
        sum = MulAdd(x_taps.weights[i] * y_taps.weights[j], read_pixel(x, y), sum);
      }
    }
    return IfThenElse(x_taps.coverage * y_taps.coverage == splat(0), splat(fill),
                      warp.clamp_output ? clamp_intensity(sum) : sum);
  }
  if (warp.interpolation != Interpolation::bilinear) {
    const V x = Round(position.x);
    const V y = Round(position.y);
    const V coverage = make_range_mask(x, input_size.width) * make_range_mask(y, input_size.height);
    return IfThenElse(coverage == splat(0), splat(fill),
                      read_pixel(clamp_index(x, input_size.width), clamp_index(y, input_size.height)));
  }
  const V x0 = get_first_tap(position.x, input_size.width);
  const V y0 = get_first_tap(position.y, input_size.height);
  const V x1 = clamp_index(x0 + splat(1), input_size.width);
  const V y1 = clamp_index(y0 + splat(1), input_size.height);
  return interpolate_bilinear(compute_bilinear_weights(warp, position, input_size), read_pixel(x0, y0),
                              read_pixel(x1, y0), read_pixel(x0, y1), read_pixel(x1, y1), fill);
}
