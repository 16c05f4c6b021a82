// The methods of Plan that append and fuse stages.

#include <utility>

#include "core/error.hpp"
#include "image/plan/fusion.hpp"
#include "image/plan/homography.hpp"
#include "image/plan/index_mapping.hpp"
#include "image/plan/plan.hpp"

namespace headrace {
namespace {

ResampleAxis make_identity_axis(int length) { return {0, length, length, 0, length}; }

void check_size(Size size) {
  if (size.width < 1 || size.height < 1 || size.get_area() > max_image_pixel_count) {
    fail_input("the transforms produce {}x{} pixels; choose sizes that result in 1 to {} pixels", size.width,
               size.height, max_image_pixel_count);
  }
}

AffineTransform make_crop_transform(Rect window) {
  return {{1, 0, static_cast<float>(-window.x), 0, 1, static_cast<float>(-window.y)}, window.size()};
}

bool can_fuse_resize(const Resample& stage, Interpolation interpolation) {
  // Nearest-neighbor interpolation breaks ties in one direction, so it does not commute with a flip.
  const bool is_order_dependent = is_nearest(interpolation) && (stage.x.is_flipped || stage.y.is_flipped);
  return stage.x.extent == stage.x.resized_extent && stage.y.extent == stage.y.resized_extent &&
         !is_order_dependent;
}

}  // namespace

// A warp's matrix maps the output to the input and uses pixel centers, so it is inverted and shifted.
AffineTransform AffineTransform::from_warp(const Warp& warp) {
  const auto& m = warp.matrix;
  const float determinant = m[0] * m[4] - m[1] * m[3];
  AffineTransform transform{
      {m[4] / determinant, -m[1] / determinant, 0, -m[3] / determinant, m[0] / determinant, 0}, warp.size};
  for (float* row : {&transform.matrix[0], &transform.matrix[3]})
    row[2] = 0.5F - row[0] * (m[2] + 0.5F) - row[1] * (m[5] + 0.5F);
  return transform;
}

Box AffineTransform::operator()(Box box) const {
  const auto transform_interval = [&](const float* row, float length) {
    const auto [low_x, high_x] = std::minmax({row[0] * box.left, row[0] * box.right});
    const auto [low_y, high_y] = std::minmax({row[1] * box.top, row[1] * box.bottom});
    return std::pair{std::clamp(low_x + low_y + row[2], 0.F, length),
                     std::clamp(high_x + high_y + row[2], 0.F, length)};
  };
  const auto x_interval = transform_interval(&matrix[0], size.width);
  std::tie(box.top, box.bottom) = transform_interval(&matrix[3], size.height);
  std::tie(box.left, box.right) = x_interval;
  return box;
}

Keypoint AffineTransform::operator()(Keypoint keypoint) const {
  return move_keypoint(keypoint, matrix[0] * keypoint.x + matrix[1] * keypoint.y + matrix[2],
                       matrix[3] * keypoint.x + matrix[4] * keypoint.y + matrix[5], size);
}

// Solves output + offset(output) = input by damped iteration, which converges unless the field folds.
Keypoint Displace::operator()(Keypoint keypoint) const {
  const auto get_pixel_index = [](float coordinate, int length) {
    return coordinate > 0 ? static_cast<int>(std::min(coordinate, static_cast<float>(length - 1))) : 0;
  };
  Keypoint output = keypoint;
  for (int iteration = 0; iteration < 16; ++iteration) {
    const int x = get_pixel_index(output.x, warp.size.width);
    const int y = get_pixel_index(output.y, warp.size.height);
    output = move_keypoint(keypoint, (output.x + keypoint.x - get_row(0, y)[x]) / 2,
                           (output.y + keypoint.y - get_row(1, y)[x]) / 2, warp.size);
  }
  return output;
}

Box Displace::operator()(Box box) const { return transform_corners(*this, box, warp.size); }

Plan::Plan(int source_index, Size source_size, int channel_count, SampleType sample_type,
           IntensityRange value_range)
    : source_index(source_index),
      source_size(source_size),
      source_channel_count(channel_count),
      source_range(value_range),
      is_source_high_precision(sample_type != SampleType::uint8 || value_range != IntensityRange{}),
      size(source_size),
      channel_count(channel_count) {
  stages.reserve(6);
  stages.emplace_back(Resample{make_identity_axis(size.width), make_identity_axis(size.height)});
}

Plan::Plan(Mosaic mosaic)
    : source_index(-1),
      source_size(mosaic.size),
      source_channel_count(mosaic.tiles.front().plan.channel_count),
      is_source_high_precision(std::ranges::any_of(mosaic.tiles, &Plan::is_high_precision, &Tile::plan)),
      size(mosaic.size),
      channel_count(source_channel_count) {
  check_size(size);
  for (Tile& tile : mosaic.tiles) {
    tile.plan.geometry.apply_transform(make_crop_transform({-tile.x, -tile.y, size.width, size.height}));
    geometry.append(std::exchange(tile.plan.geometry, {}));
  }
  const Tile& first_tile = mosaic.tiles.front();
  image_to_view = first_tile.plan.image_to_view;
  image_to_view[2] += static_cast<float>(first_tile.x);
  image_to_view[5] += static_cast<float>(first_tile.y);
  apply_transform({.size = size});
  stages.emplace_back(std::move(mosaic));
  fuse_crop(stages, Rect::from_size(size));
}

bool Plan::is_high_precision() const {
  return is_source_high_precision || std::ranges::any_of(stages, [](const Stage& stage) {
           const auto* mix = std::get_if<Mix>(&stage);
           return mix != nullptr && mix->other->is_high_precision();
         });
}

bool Plan::has_displacement() const {
  return std::ranges::any_of(stages, [](const Stage& stage) {
    if (const auto* mosaic = std::get_if<Mosaic>(&stage))
      return std::ranges::any_of(mosaic->tiles, &Plan::has_displacement, &Tile::plan);
    const auto* mix = std::get_if<Mix>(&stage);
    return mix != nullptr ? mix->other->has_displacement() : std::holds_alternative<Displace>(stage);
  });
}

void Plan::apply_transform(const AffineTransform& transform) {
  size = transform.size;
  geometry.apply_transform(transform);
  const auto previous_matrix = image_to_view;
  for (int index = 0; index < 6; ++index) {
    const float* row = &transform.matrix[index / 3 * 3];
    const int column = index % 3;
    image_to_view[index] =
        row[0] * previous_matrix[column] + row[1] * previous_matrix[3 + column] + (column == 2 ? row[2] : 0);
  }
}

void Plan::add_crop(Rect area) {
  if (area == Rect::from_size(size)) return;
  check_size(area.size());
  if (!fuse_crop(stages, area)) stages.emplace_back(CropPadFlip{area});
  apply_transform(make_crop_transform(area));
}

void Plan::add_padded_crop(Rect area, PaddingMode padding_mode, ChannelArray fill) {
  check_size(area.size());
  const Rect clipped_area = intersect_rects(area, Rect::from_size(size));
  if (clipped_area == area || (padding_mode == PaddingMode::constant && !clipped_area.empty())) {
    add_crop(clipped_area);
    if (clipped_area == area) return;
    area.x -= clipped_area.x;
    area.y -= clipped_area.y;
  }
  stages.emplace_back(CropPadFlip{area, padding_mode, fill});
  apply_transform(make_crop_transform(area));
}

void Plan::add_resize(Size output_size, Interpolation interpolation, bool antialias) {
  if (output_size == size) return;
  check_size(output_size);
  auto* stage = std::get_if<Resample>(&stages.back());
  if (stage == nullptr || !can_fuse_resize(*stage, interpolation)) {
    stage = &std::get<Resample>(
        stages.emplace_back(Resample{make_identity_axis(size.width), make_identity_axis(size.height)}));
  }
  stage->x = {stage->x.start + stage->x.offset,
              size.width,
              output_size.width,
              0,
              output_size.width,
              stage->x.is_flipped};
  stage->y = {stage->y.start + stage->y.offset,
              size.height,
              output_size.height,
              0,
              output_size.height,
              stage->y.is_flipped};
  stage->interpolation = interpolation;
  stage->antialias = antialias;
  stage->clamp_output = !is_normalized;
  const auto compute_scale = [](int output_length, int input_length) {
    return static_cast<float>(1.0 * output_length / input_length);
  };
  apply_transform({{compute_scale(output_size.width, size.width), 0, 0, 0,
                    compute_scale(output_size.height, size.height), 0},
                   output_size});
}

void Plan::add_flip(bool is_horizontal) {
  if (!fuse_flip(stages, is_horizontal))
    stages.emplace_back(
        CropPadFlip{.window = Rect::from_size(size), .flip_x = is_horizontal, .flip_y = !is_horizontal});
  AffineTransform transform{.size = size};
  transform.matrix[is_horizontal ? 0 : 4] = -1;
  transform.matrix[is_horizontal ? 2 : 5] = static_cast<float>(is_horizontal ? size.width : size.height);
  apply_transform(transform);
}

void Plan::add_warp(const Warp& stage) {
  check_size(stage.size);
  Warp cropped_warp = stage;
  cropped_warp.clamp_output = !is_normalized;
  crop_warp_input(stages, cropped_warp);
  stages.emplace_back(cropped_warp);
  if (!stage.is_projective()) return apply_transform(AffineTransform::from_warp(stage));
  size = stage.size;
  geometry.apply_transform(ProjectiveTransform{Homography::from_warp(stage), size});
}

void Plan::add_displacement(Displace stage) {
  stage.warp.clamp_output = !is_normalized;
  geometry.apply_transform(stage);
  stages.emplace_back(std::move(stage));
}

void Plan::add_color_op(ColorOp op, float amount) {
  // The HSV value of a grayscale pixel is its intensity.
  if (channel_count != 3 && requires_rgb(op) && !(channel_count == 1 && op == ColorOp::hsv_value)) return;
  auto* stage = std::get_if<ColorChain>(&stages.back());
  if (stage == nullptr || op == ColorOp::contrast || stage->step_count == std::ssize(stage->steps)) {
    stage = &std::get<ColorChain>(stages.emplace_back(ColorChain{}));
  }
  stage->steps[stage->step_count++] = {op, amount};
}

void Plan::add_rescale(const Rescale& stage) {
  stages.emplace_back(stage);
  is_normalized = true;
}

void Plan::set_channel_count(int new_channel_count) {
  if (new_channel_count != channel_count) stages.emplace_back(ConvertChannels{new_channel_count});
  channel_count = new_channel_count;
}

}  // namespace headrace
