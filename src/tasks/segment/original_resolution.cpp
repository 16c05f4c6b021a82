#include "tasks/segment/original_resolution.hpp"

#include "core/error.hpp"
#include "data/loader/loader.hpp"
#include "distributed/torch_pch.hpp"
#include "image/mask.hpp"

namespace headrace::segment {
namespace {

/// Tiles start at multiples of this, so that the feature maps of all tiles lie on one grid.
constexpr int tile_alignment = 32;

struct Interval {
  int begin;
  int end;
};

/// Returns the input and the core of each tile along one axis.
std::vector<std::pair<Interval, Interval>> split_axis(int length, int tile_size) {
  if (length <= tile_size) return {{{0, length}, {0, length}}};
  const int margin = std::max(tile_size / 8 / tile_alignment, 1) * tile_alignment;
  const int step = (tile_size - 2 * margin) / tile_alignment * tile_alignment;
  std::vector<std::pair<Interval, Interval>> intervals;
  for (int begin = 0, end = 0; end < length; begin += step) {
    end = std::min(begin + step + 2 * margin, length);
    intervals.push_back(
        {{begin, end}, {begin == 0 ? 0 : begin + margin, end == length ? length : end - margin}});
  }
  return intervals;
}

/// Returns the labels of `mask` inside `region`, without a copy.
at::Tensor get_region_labels(const Mask& mask, Rect region) {
  return at::from_blob(const_cast<uint16_t*>(mask.labels.data()), {mask.size.height, mask.size.width},
                       at::kShort)
      .narrow(0, region.y, region.height)
      .narrow(1, region.x, region.width);
}

}  // namespace

std::vector<Tile> split_into_tiles(Size view_size, int tile_size) {
  const auto make_rect = [](Interval x, Interval y) {
    return Rect{x.begin, y.begin, x.end - x.begin, y.end - y.begin};
  };
  std::vector<Tile> tiles;
  for (const auto& [input_rows, core_rows] : split_axis(view_size.height, tile_size)) {
    for (const auto& [input_columns, core_columns] : split_axis(view_size.width, tile_size))
      tiles.push_back({make_rect(input_columns, input_rows), make_rect(core_columns, core_rows)});
  }
  return tiles;
}

TileLogits::TileLogits(at::Tensor logits, const Tile& tile, Size view_size,
                       const ViewTransform& view_transform)
    : logits_(std::move(logits)),
      args_{
          .image_count = 1, .class_count = static_cast<int>(logits_.size(2)), .logits = logits_.data_ptr()} {
  const auto& matrix = view_transform.image_to_view;
  // Returns the first pixel of the original image whose center is in the core, and the mapping from there on.
  const auto map_axis = [&](int logit_count, Interval input, Interval core, int view_length, int pixel_count,
                            double scale, double offset) {
    const double end = offset + pixel_count * scale;
    if (matrix[1] != 0 || matrix[3] != 0 || std::min(offset, end) < -0.5 ||
        std::max(offset, end) > view_length + 0.5) {
      fail_input(
          "data.val_views crops or rotates the image, but masks are evaluated and predicted for the entire "
          "image; use Resize, Letterbox or Pad, or keep the original size");
    }
    const auto find_pixel = [&](int edge) {
      const double position = edge == 0 ? -INFINITY : edge == view_length ? INFINITY : edge;
      return static_cast<int>(
          std::clamp<double>(std::ceil((position - offset) / scale - 0.5), 0, pixel_count));
    };
    const auto [first_pixel, end_pixel] = std::minmax({find_pixel(core.begin), find_pixel(core.end)});
    const double input_length = input.end - input.begin;
    return std::pair(first_pixel,
                     AxisMapping{logit_count, end_pixel - first_pixel, scale * logit_count / input_length,
                                 (offset + first_pixel * scale - input.begin) * logit_count / input_length});
  };
  std::tie(region_.y, args_.y_axis) = map_axis(logits_.size(0), {tile.input.y, tile.input.get_bottom()},
                                               {tile.core.y, tile.core.get_bottom()}, view_size.height,
                                               view_transform.original_size.height, matrix[4], matrix[5]);
  std::tie(region_.x, args_.x_axis) =
      map_axis(logits_.size(1), {tile.input.x, tile.input.get_right()}, {tile.core.x, tile.core.get_right()},
               view_size.width, view_transform.original_size.width, matrix[0], matrix[2]);
  region_.width = args_.x_axis.pixel_count;
  region_.height = args_.y_axis.pixel_count;
}

void TileLogits::write_prediction(Mask& prediction, const Mask* target, double* sums,
                                  double focal_gamma) const {
  if (region_.empty()) return;
  SegmentationLossArgs args = args_;
  args.focal_gamma = focal_gamma;
  const at::Tensor labels =
      target != nullptr ? get_region_labels(*target, region_).contiguous() : at::Tensor();
  if (labels.defined()) args.labels = static_cast<const uint16_t*>(labels.data_ptr());
  const at::Tensor destination = get_region_labels(prediction, region_);
  const at::Tensor classes = destination.contiguous();
  segmentation_loss_forward(args, sums, static_cast<uint16_t*>(classes.data_ptr()));
  destination.copy_(classes);
}

at::Tensor TileLogits::upsample_logits(at::Device device) const {
  at::Tensor result = logits_.to(device).permute({2, 0, 1}).unsqueeze(0);
  for (const auto& [axis, mapping] : {std::pair{3, args_.x_axis}, {2, args_.y_axis}}) {
    const at::Tensor positions =
        ((at::arange(mapping.pixel_count, at::kDouble) + 0.5) * mapping.scale + mapping.offset - 0.5)
            .clamp(0, mapping.logit_count - 1)
            .to(device);
    const at::Tensor weights = positions.frac().to(result.dtype());
    result = at::lerp(result.index_select(axis, positions.floor().to(at::kLong)),
                      result.index_select(axis, positions.ceil().to(at::kLong)),
                      axis == 3 ? weights : weights.unsqueeze(1));
  }
  return result;
}

at::Tensor convert_mask(const Mask& mask, int class_count) {
  const at::Tensor labels = at::tensor(std::vector<int64_t>(mask.labels.begin(), mask.labels.end()));
  return labels.masked_fill_(labels == wide_ignore_label, get_default_ignore_index(class_count))
      .view({1, mask.size.height, mask.size.width});
}

}  // namespace headrace::segment
