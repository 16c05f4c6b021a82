#include "image/plan/fusion.hpp"

#include <cmath>
#include <ranges>

namespace headrace {
namespace {

template <class... Types>
bool is_any_of(const Stage& stage) {
  return (std::holds_alternative<Types>(stage) || ...);
}

void crop_span(int& offset, int& length, bool is_flipped, int crop_start, int crop_length) {
  offset += is_flipped ? length - crop_start - crop_length : crop_start;
  length = crop_length;
}

bool commutes_with_crop(const Stage& stage) {
  const auto* color_chain = std::get_if<ColorChain>(&stage);
  return color_chain != nullptr ? color_chain->steps[0].op != ColorOp::contrast
                                : is_any_of<Rescale, ConvertChannels>(stage);
}

// A Mix stage with cache keys must produce the image that the next sample expects. Any other Mix stage also
// flips its second image.
bool commutes_with_flip(const Stage& stage) {
  const auto* mix = std::get_if<Mix>(&stage);
  return mix != nullptr
             ? mix->primary_key == 0 && mix->area == Rect::from_size(mix->other->size)
             : is_any_of<ColorChain, Blur, Sharpen, Equalize, Autocontrast, Rescale, ConvertChannels>(stage);
}

bool is_geometric(const Stage& stage) { return is_any_of<Resample, CropPadFlip, Warp, Mosaic>(stage); }

// Returns the stages up to and including the last one that the operation does not commute with.
std::span<Stage> drop_commuting_stages(std::span<Stage> stages, bool (*is_commuting)(const Stage&)) {
  while (is_commuting(stages.back())) stages = stages.first(stages.size() - 1);
  return stages;
}

Size get_output_size(std::span<const Stage> stages) {
  const Stage& stage = *std::ranges::find_if(stages | std::views::reverse, is_geometric);
  if (const auto* resample = std::get_if<Resample>(&stage)) return {resample->x.length, resample->y.length};
  if (const auto* crop_pad_flip = std::get_if<CropPadFlip>(&stage)) return crop_pad_flip->window.size();
  const auto* warp = std::get_if<Warp>(&stage);
  return warp != nullptr ? warp->size : std::get<Mosaic>(stage).size;
}

// Returns the start and length (at least 1) of the input pixels that a warp may read along one axis.
// `matrix_row` is that axis's row of the warp matrix.
std::pair<int, int> compute_input_span(const float* matrix_row, Size output_size, int length) {
  const double x_term = matrix_row[0] * (output_size.width - 1.0);
  const double y_term = matrix_row[1] * (output_size.height - 1.0);
  const double low = matrix_row[2] + std::min(x_term, 0.0) + std::min(y_term, 0.0);
  const double high = matrix_row[2] + std::max(x_term, 0.0) + std::max(y_term, 0.0);
  // An even start preserves the result of rounding half to even.
  const int first = static_cast<int>(std::clamp(std::floor(low) - 1, 0.0, length - 1.0)) / 2 * 2;
  return {first, static_cast<int>(std::clamp<double>(std::floor(high) + 3, first + 1, length)) - first};
}

// Translates the warp's output so that pixel (x, y) becomes its origin.
void shift_output(Warp& warp, double x, double y) {
  for (float* row : {&warp.matrix[0], &warp.matrix[3], warp.denominator.data()})
    row[2] = static_cast<float>(row[2] + row[0] * x + row[1] * y);
}

void flip_stage(Stage& stage, bool is_horizontal) {
  const auto toggle_flag = [](bool& is_flipped) { is_flipped = !is_flipped; };
  if (auto* resample = std::get_if<Resample>(&stage)) {
    toggle_flag(is_horizontal ? resample->x.is_flipped : resample->y.is_flipped);
  } else if (auto* crop_pad_flip = std::get_if<CropPadFlip>(&stage)) {
    toggle_flag(is_horizontal ? crop_pad_flip->flip_x : crop_pad_flip->flip_y);
  } else if (auto* warp = std::get_if<Warp>(&stage)) {
    shift_output(*warp, is_horizontal ? warp->size.width - 1 : 0, is_horizontal ? 0 : warp->size.height - 1);
    for (float* row : {&warp->matrix[0], &warp->matrix[3], warp->denominator.data()})
      row[is_horizontal ? 0 : 1] *= -1;
  } else if (auto* mosaic = std::get_if<Mosaic>(&stage)) {
    for (Tile& tile : mosaic->tiles) {
      tile.plan.add_flip(is_horizontal);
      (is_horizontal ? tile.x : tile.y) = is_horizontal ? mosaic->size.width - tile.get_rect().get_right()
                                                        : mosaic->size.height - tile.get_rect().get_bottom();
    }
  } else if (auto* mix = std::get_if<Mix>(&stage)) {
    // Copies of this plan share `other`, so it is copied before it is modified.
    mix->other = std::make_shared<Plan>(*mix->other);
    mix->other->add_flip(is_horizontal);
  }
}

void crop_tiles(Mosaic& mosaic, Rect area) {
  std::erase_if(mosaic.tiles,
                [&](const Tile& tile) { return intersect_rects(tile.get_rect(), area).empty(); });
  for (Tile& tile : mosaic.tiles) {
    const Rect visible_area = intersect_rects(tile.get_rect(), area);
    tile.plan.add_crop(
        {visible_area.x - tile.x, visible_area.y - tile.y, visible_area.width, visible_area.height});
    tile.x = visible_area.x - area.x;
    tile.y = visible_area.y - area.y;
  }
  mosaic.size = area.size();
}

}  // namespace

void crop_warp_input(std::span<Stage> preceding_stages, Warp& warp) {
  if (warp.is_projective()) return;
  const Size input_size = get_output_size(preceding_stages);
  const auto [x, width] = compute_input_span(&warp.matrix[0], warp.size, input_size.width);
  const auto [y, height] = compute_input_span(&warp.matrix[3], warp.size, input_size.height);
  if (!fuse_crop(preceding_stages, {x, y, width, height})) return;
  warp.matrix[2] -= static_cast<float>(x);
  warp.matrix[5] -= static_cast<float>(y);
}

bool fuse_crop(std::span<Stage> stages, Rect area) {
  stages = drop_commuting_stages(stages, commutes_with_crop);
  Stage& stage = stages.back();
  if (auto* resample = std::get_if<Resample>(&stage)) {
    crop_span(resample->x.offset, resample->x.length, resample->x.is_flipped, area.x, area.width);
    crop_span(resample->y.offset, resample->y.length, resample->y.is_flipped, area.y, area.height);
  } else if (auto* crop_pad_flip = std::get_if<CropPadFlip>(&stage)) {
    crop_span(crop_pad_flip->window.x, crop_pad_flip->window.width, crop_pad_flip->flip_x, area.x,
              area.width);
    crop_span(crop_pad_flip->window.y, crop_pad_flip->window.height, crop_pad_flip->flip_y, area.y,
              area.height);
  } else if (auto* warp = std::get_if<Warp>(&stage)) {
    shift_output(*warp, area.x, area.y);
    warp->size = area.size();
    crop_warp_input(stages.first(stages.size() - 1), *warp);
  } else if (auto* mosaic = std::get_if<Mosaic>(&stage)) {
    crop_tiles(*mosaic, area);
  }
  return is_geometric(stage);
}

bool fuse_flip(std::span<Stage> stages, bool is_horizontal) {
  stages = stages.subspan(drop_commuting_stages(stages, commutes_with_flip).size() - 1);
  if (!is_geometric(stages.front())) return false;
  for (Stage& stage : stages) flip_stage(stage, is_horizontal);
  return true;
}

}  // namespace headrace
