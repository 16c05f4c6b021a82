#pragma once

#include <array>
#include <memory>
#include <variant>
#include <vector>

#include "image/geometric_targets.hpp"
#include "image/pixels.hpp"

// A plan describes how one view is computed from source images. It contains no pixels, and any executor can
// run it. Between stages, a pixel has one float per channel, on an intensity scale that is 255 times the
// value in a float batch.
//
// An image is high-precision unless its samples are uint8 with the value range [0, 255]. Such an image is
// never rounded to 8-bit levels between stages, and color operations treat it as a float tensor.

namespace headrace {

/// One value per channel, such as a fill color.
using ChannelArray = std::array<float, max_channel_count>;

constexpr ChannelArray broadcast_to_channels(float value) {
  ChannelArray values{};
  for (float& channel_value : values) channel_value = value;
  return values;
}

/// Returns whether an image with `channel_count` channels is grayscale or RGB, and not multi-band.
constexpr bool is_gray_or_rgb(int channel_count) { return channel_count == 1 || channel_count == 3; }

enum class Interpolation { nearest, nearest_exact, bilinear, bicubic };

/// Describes resampling along one axis: crop to [start, start + extent), resize to `resized_extent`, crop
/// again to [offset, offset + length), and optionally flip.
struct ResampleAxis {
  int start = 0;
  int extent = 0;
  int resized_extent = 0;
  int offset = 0;
  int length = 0;
  bool is_flipped = false;
};

/// A stage that resamples horizontally, then vertically. It reads only the pixels inside the first crop.
struct Resample {
  ResampleAxis x;
  ResampleAxis y;
  Interpolation interpolation = Interpolation::nearest_exact;
  bool antialias = true;
  bool clamp_output = true;  ///< Clamps to [0, 255] after each pass.
};

enum class PaddingMode { constant, edge, reflect, symmetric };

/// A stage that crops to `window`, pads the part outside the image, and optionally flips.
struct CropPadFlip {
  Rect window;
  PaddingMode padding_mode = PaddingMode::constant;
  ChannelArray fill{};
  bool flip_x = false;
  bool flip_y = false;
};

/// A warp stage. Output pixel (x, y) samples the input at (m[0] x + m[1] y + m[2], m[3] x + m[4] y + m[5]) /
/// (d[0] x + d[1] y + d[2]), in pixel indices, where m is `matrix` and d is `denominator`.
struct Warp {
  constexpr bool is_projective() const {
    return denominator[0] != 0 || denominator[1] != 0 || denominator[2] != 1;
  }

  std::array<float, 6> matrix{};
  Size size;
  /// Bicubic is Pillow's filter, which replicates the edge pixels and does not blend them with `fill`.
  Interpolation interpolation = Interpolation::nearest;
  /// If set, a bilinear edge fades to black before it is blended with `fill`, as in torchvision when a fill
  /// is specified.
  bool fade_edge_to_black = false;
  ChannelArray fill{};
  std::array<float, 3> denominator{0, 0, 1};
  bool clamp_output = true;  ///< Clamps the overshoot of the bicubic filter to [0, 255].
};

/// A stage that moves the pixels by a field of offsets. Output pixel (x, y) is pixel (x + dx, y + dy) of the
/// output of `warp`, which keeps the image's size.
struct Displace {
  /// The number of floats after the last row, which a vector load may read.
  static constexpr int padding_count = 16;

  /// Returns row `y` of dx if `axis` is 0, or of dy if it is 1.
  const float* get_row(int axis, int y) const {
    return offsets->data() + (ptrdiff_t{axis} * warp.size.height + y) * warp.size.width;
  }
  /// Returns the output position of an input point.
  Keypoint operator()(Keypoint keypoint) const;
  /// Returns the bounding box of the moved corners of `box`, clipped to the image.
  Box operator()(Box box) const;

  Warp warp;
  std::shared_ptr<const std::vector<float>> offsets;
};

enum class ColorOp {
  brightness,
  contrast,
  saturation,
  hue,
  grayscale,
  solarize,
  posterize,
  hsv_saturation,
  hsv_value,
  permute,
  solarize_add  ///< Adds `amount` to the values below 128.
};

/// Returns whether `op` combines the channels of a pixel, and is therefore undefined for a multi-band image.
constexpr bool requires_rgb(ColorOp op) {
  return op != ColorOp::brightness && op != ColorOp::contrast && op != ColorOp::solarize &&
         op != ColorOp::posterize && op != ColorOp::solarize_add;
}

struct ColorStep {
  ColorOp op = ColorOp::brightness;
  /// A factor, a hue shift as a fraction of the hue circle, a threshold, the number of bits to keep, or a
  /// channel order from 0 to 5, depending on `op`.
  float amount = 1;
};

/// A stage of fused pointwise color operations. Contrast needs the mean of the entire image, so it can only
/// be the first step. Each channel of a multi-band image is processed as a grayscale image.
struct ColorChain {
  std::array<ColorStep, 6> steps{};
  int step_count = 0;
};

/// A Gaussian blur stage with a kernel of 2 * radius + 1 pixels per axis and reflection padding.
struct Blur {
  float sigma = 1;
  int radius_x = 0;
  int radius_y = 0;
};

struct Sharpen {
  float factor = 1;
};

struct Equalize {};

struct Autocontrast {};

/// A stage that computes value * scale + bias, without clamping.
struct Rescale {
  ChannelArray scale = broadcast_to_channels(1);
  ChannelArray bias{};
};

/// A stage that keeps the first of three channels, or replicates a single channel.
struct ConvertChannels {
  int channel_count = 3;
};

/// The square holes of GridMask. Pixel (x, y) maps to (m[0] x + m[1] y + m[2], m[3] x + m[4] y + m[5]), in
/// units of grid cells.
struct GridPattern {
  std::array<float, 6> matrix{};
  float hole_ratio = 0;  ///< The ratio of a hole's width to a cell's width.
};

struct Erase {
  Rect area;
  ChannelArray value{};
  GridPattern grid;  ///< If the grid has holes, only they are erased.
};

/// A stage that computes image_weight * image + mean + std * Gaussian noise inside `area`.
struct Noise {
  /// Returns the index in the sequence `seed` of the sample at (x, y) from the top left corner of `area`.
  static constexpr uint64_t get_sample_index(uint64_t channel, uint64_t x, uint64_t y) {
    return channel << 60 | y << 30 | x;
  }

  Rect area;
  uint64_t seed = 0;
  float image_weight = 1;
  float mean = 0;
  float std = 1;
  bool clamp_output = false;  ///< Clamps to [0, 255].
};

struct Plan;

/// A stage that computes weight * image + (1 - weight) * other inside `area`. The result of `other` has the
/// same size and channel count as the image.
struct Mix {
  std::shared_ptr<Plan> other;
  Rect area;
  float weight = 1;
  /// Cache keys for the two inputs: equal keys identify equal pixels. This stage's input is often the next
  /// sample's `other` image, so an executor may cache it. Both keys are 0 if the input is never reused.
  uint64_t primary_key = 0;
  uint64_t other_key = 0;
};

struct Tile;

/// A stage that tiles the results of other plans, clamped to [0, 255]. It can only be a plan's first stage.
struct Mosaic {
  static constexpr int max_tile_count = 4;

  std::vector<Tile> tiles;  ///< The tiles are inside `size` and do not overlap.
  Size size;
  ChannelArray fill{};
};

using Stage = std::variant<Resample, CropPadFlip, Warp, Displace, ColorChain, Blur, Sharpen, Equalize,
                           Autocontrast, Rescale, ConvertChannels, Erase, Noise, Mix, Mosaic>;

/// The effect of an operation on points, with the size of its output. It maps (x, y) to (m[0] x + m[1] y +
/// m[2], m[3] x + m[4] y + m[5]). Coordinates are measured from pixel edges.
struct AffineTransform {
  static AffineTransform from_warp(const Warp& warp);
  /// Returns the bounding box of the transformed `box`, clipped to the output.
  Box operator()(Box box) const;
  Keypoint operator()(Keypoint keypoint) const;

  std::array<float, 6> matrix{1, 0, 0, 0, 1, 0};
  Size size;
};

/// Returns `keypoint` at (x, y), and hidden if that is outside an image of `size`.
constexpr Keypoint move_keypoint(Keypoint keypoint, float x, float y, Size size) {
  const bool is_inside =
      x >= 0 && y >= 0 && x <= static_cast<float>(size.width) && y <= static_cast<float>(size.height);
  return {x, y, keypoint.is_visible && is_inside};
}

/// Returns the bounding box of the corners of `box` after `transform`, clipped to an image of `size`.
template <class Transform>
Box transform_corners(const Transform& transform, Box box, Size size) {
  const std::array corners{transform(Keypoint{box.left, box.top}), transform(Keypoint{box.right, box.top}),
                           transform(Keypoint{box.right, box.bottom}),
                           transform(Keypoint{box.left, box.bottom})};
  const auto compute_interval = [&](float Keypoint::* coordinate, int length) {
    const auto [low, high] = std::ranges::minmax(corners, {}, coordinate);
    return std::pair{std::clamp(low.*coordinate, 0.F, static_cast<float>(length)),
                     std::clamp(high.*coordinate, 0.F, static_cast<float>(length))};
  };
  std::tie(box.left, box.right) = compute_interval(&Keypoint::x, size.width);
  std::tie(box.top, box.bottom) = compute_interval(&Keypoint::y, size.height);
  return box;
}

/// The stages that compute one view. The `add_` methods append an operation, fuse it into earlier stages if
/// that does not change the result, and transform `geometry`. They throw InputError if the output would be
/// empty or exceed `max_image_pixel_count`.
struct Plan {
  /// Creates a plan that reads the source image unchanged.
  Plan(int source_index, Size source_size, int channel_count, SampleType sample_type = SampleType::uint8,
       IntensityRange value_range = {});
  /// Creates a plan with the `geometry` of all tiles and the `image_to_view` of the first. Tiles may extend
  /// outside the mosaic.
  explicit Plan(Mosaic mosaic);

  /// Crops to `area`, which must be inside the image.
  void add_crop(Rect area);
  /// Crops to `area`, and pads the part that is outside the image.
  void add_padded_crop(Rect area, PaddingMode padding_mode, ChannelArray fill);
  void add_resize(Size output_size, Interpolation interpolation, bool antialias);
  void add_flip(bool is_horizontal);
  void add_warp(const Warp& stage);
  void add_displacement(Displace stage);
  /// Skips an operation that `requires_rgb` if the image has no colors to apply it to.
  void add_color_op(ColorOp op, float amount);
  void add_rescale(const Rescale& stage);
  void set_channel_count(int new_channel_count);

  /// Returns whether any image that contributes to the output is high-precision.
  bool is_high_precision() const;
  /// Returns whether this plan, or the plan of a tile or of a Mix stage, has a Displace stage.
  bool has_displacement() const;
  /// Returns the first stage if it is a Mosaic, otherwise nullptr. A mosaic plan reads no source image
  /// itself.
  const Mosaic* get_mosaic() const { return std::get_if<Mosaic>(&stages.front()); }
  /// Calls `callback` for each plan that reads a source image: this plan or its tiles, and the plans of its
  /// Mix stages.
  template <class Callback>
  void for_each_source_plan(const Callback& callback);

  // The next four methods require a plan that reads a source image.

  /// Returns the first stage, which is the only one that reads the source image.
  const Resample& get_source_stage() const { return std::get<Resample>(stages.front()); }
  /// Returns the region of the source image that the plan reads.
  Rect compute_source_region() const;
  /// Returns the largest of 1, 2, 4 and 8 that does not exceed the first stage's downscaling factor on either
  /// axis.
  int compute_max_reduction() const;
  /// Adjusts the first stage to read a source image that was decoded at 1 / `factor` of its size.
  void apply_reduction(int factor);

  int source_index;  ///< Identifies the image to read. The plan's creator defines its meaning.
  Size source_size;  ///< The size of that image before any reduction, or of a mosaic.
  int source_channel_count;
  IntensityRange source_range;    ///< The source's sample values that map to the intensities 0 and 255.
  bool is_source_high_precision;  ///< Whether the source image, or any tile of a mosaic, is high-precision.
  std::vector<Stage> stages;
  Size size;  ///< The output size.
  int channel_count;
  bool is_normalized = false;  ///< Whether values may be outside [0, 255].
  GeometricTargets geometry;   ///< In output coordinates. Targets outside the output are dropped.
  /// The affine matrix from source image coordinates to output coordinates. It omits projective warps and
  /// displacements.
  std::array<float, 6> image_to_view = AffineTransform().matrix;

 private:
  void apply_transform(const AffineTransform& transform);
};

struct Tile {
  Plan plan;
  int x = 0;
  int y = 0;

  Rect get_rect() const { return {x, y, plan.size.width, plan.size.height}; }
};

template <class Callback>
void Plan::for_each_source_plan(const Callback& callback) {
  if (auto* first_stage = std::get_if<Mosaic>(&stages.front())) {
    for (Tile& tile : first_stage->tiles) tile.plan.for_each_source_plan(callback);
  } else {
    callback(*this);
  }
  for (Stage& stage : stages) {
    if (auto* mix = std::get_if<Mix>(&stage)) mix->other->for_each_source_plan(callback);
  }
}

}  // namespace headrace
