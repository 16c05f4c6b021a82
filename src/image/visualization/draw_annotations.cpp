#include "image/visualization/draw_annotations.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "image/visualization/font.hpp"

namespace headrace {
namespace {

constexpr Rgb white{255, 255, 255};
constexpr Rgb black{};
constexpr int cell_spacing = 4;
/// A longer caption is truncated, unless its image is wider.
constexpr int max_caption_width = 640;

void fill_rect(RgbImage& image, Rect area, Rgb color) {
  area = intersect_rects(area, Rect::from_size(image.size));
  for (int y = area.y; !area.empty() && y < area.get_bottom(); ++y)
    std::fill_n(&image.at(area.x, y), area.width, color);
}

Rgb compute_mean_color(const RgbImage& image, Rect area) {
  Rgb mean{};
  for (int c = 0; c < 3; ++c) {
    int64_t sum = 0;
    for (int y = area.y; y < area.get_bottom(); ++y) {
      for (int x = area.x; x < area.get_right(); ++x) sum += image.at(x, y)[c];
    }
    mean[c] = sum / area.size().get_area();
  }
  return mean;
}

void overlay_mask(RgbImage& image, const Mask& mask) {
  Rgb color{};
  for (size_t i = 0; i < mask.labels.size(); ++i) {
    if (mask.labels[i] == wide_ignore_label) continue;
    if (i == 0 || mask.labels[i] != mask.labels[i - 1]) color = get_class_color(mask.labels[i]);
    for (int c = 0; c < 3; ++c) image.pixels[i][c] = (image.pixels[i][c] + color[c]) / 2;
  }
}

Rect round_box(const Box& box) {
  const auto left = static_cast<int>(std::lround(box.left));
  const auto top = static_cast<int>(std::lround(box.top));
  return {left, top, static_cast<int>(std::lround(box.right)) - left,
          static_cast<int>(std::lround(box.bottom)) - top};
}

void draw_outline(RgbImage& image, const Box& box) {
  const Rect area = round_box(box);
  const int line_width = 1 + std::max(image.size.width, image.size.height) / 500;
  for (const Rect edge : {Rect{area.x, area.y, area.width, line_width},
                          Rect{area.x, area.get_bottom() - line_width, area.width, line_width},
                          Rect{area.x, area.y, line_width, area.height},
                          Rect{area.get_right() - line_width, area.y, line_width, area.height}})
    fill_rect(image, edge, get_box_color(box.label));
}

/// Draws the label above, inside or below the box: the first position that overlaps none of `label_rects`, to
/// which it is added. Without such a position, only the box's color shows its class.
void draw_label(RgbImage& image, const Box& box, std::span<const std::string> class_names,
                std::vector<Rect>& label_rects) {
  const std::string name =
      get_label_name(box.label, class_names) + (box.score < 1 ? fmt::format(" {:.2f}", box.score) : "");
  const Rect area = round_box(box);
  const int width = measure_text_width(name);
  for (const int top : {area.y - line_height, area.y, area.get_bottom()}) {
    const Rect label_rect{std::max(std::min(area.x, image.size.width - width), 0), top, width, line_height};
    const auto overlaps = [&](Rect other_rect) { return !intersect_rects(label_rect, other_rect).empty(); };
    if (top < 0 || top >= image.size.height || std::ranges::any_of(label_rects, overlaps)) continue;
    const Rgb color = get_box_color(box.label);
    fill_rect(image, label_rect, color);
    draw_text(image, label_rect, name, color[1] > 128 ? black : white);
    label_rects.push_back(label_rect);
    return;
  }
}

}  // namespace

std::string get_label_name(int64_t label, std::span<const std::string> class_names) {
  return label >= 0 && label < std::ssize(class_names) ? class_names[label] : std::to_string(label);
}

Rgb get_box_color(int64_t label) {
  // The palette's first color is black and the next ones are dark, so skip one and brighten the rest.
  Rgb color = get_class_color(label % 255 + 1);
  for (uint8_t& intensity : color) intensity = std::min(intensity * 3 / 2, 255);
  return color;
}

void draw_annotation(RgbImage& image, const Annotation& annotation,
                     std::span<const std::string> class_names) {
  if (annotation.mask.size == image.size) overlay_mask(image, annotation.mask);
  std::vector<Rect> label_rects;
  for (const Box& box : annotation.boxes) draw_label(image, box, class_names, label_rects);
  // The outlines are last, so that no label hides one.
  for (const Box& box : annotation.boxes) draw_outline(image, box);
}

std::string format_caption(const Annotation& annotation, std::span<const std::string> class_names) {
  const std::string caption =
      annotation.label ? get_label_name(*annotation.label, class_names) : annotation.text.value_or("");
  return annotation.confidence ? fmt::format("{} ({:.2f})", caption, *annotation.confidence) : caption;
}

RgbImage make_thumbnail(const RgbImage& image, Annotation& annotation, int max_side) {
  const int factor = (std::max(image.size.width, image.size.height) + max_side - 1) / max_side;
  RgbImage thumbnail({(image.size.width + factor - 1) / factor, (image.size.height + factor - 1) / factor},
                     {});
  const bool has_mask = annotation.mask.size == image.size;
  Mask mask{.size = has_mask ? thumbnail.size : Size()};
  for (int y = 0; y < thumbnail.size.height; ++y) {
    for (int x = 0; x < thumbnail.size.width; ++x) {
      const Rect source_block =
          intersect_rects({x * factor, y * factor, factor, factor}, Rect::from_size(image.size));
      thumbnail.at(x, y) = compute_mean_color(image, source_block);
      if (has_mask)
        mask.labels.push_back(
            annotation.mask.labels[int64_t{source_block.y} * image.size.width + source_block.x]);
    }
  }
  annotation.mask = std::move(mask);
  for (Box& box : annotation.boxes) {
    for (float* edge : {&box.left, &box.top, &box.right, &box.bottom}) *edge /= factor;
  }
  return thumbnail;
}

RgbImage make_image_grid(std::span<const CaptionedImage> images, int column_count) {
  Size cell_size;
  for (const auto& [image, caption] : images) {
    cell_size.width = std::max(
        {cell_size.width, image.size.width, std::min(measure_text_width(caption), max_caption_width)});
    cell_size.height = std::max(cell_size.height, image.size.height + (caption.empty() ? 0 : line_height));
  }
  const auto row_count = static_cast<int>((images.size() + column_count - 1) / column_count);
  RgbImage grid({cell_spacing + column_count * (cell_size.width + cell_spacing),
                 cell_spacing + row_count * (cell_size.height + cell_spacing)},
                white);
  for (int cell_index = 0; const auto& [image, caption] : images) {
    const int left = cell_spacing + cell_index % column_count * (cell_size.width + cell_spacing);
    const int top = cell_spacing + cell_index++ / column_count * (cell_size.height + cell_spacing);
    for (int y = 0; y < image.size.height; ++y)
      std::copy_n(&image.at(0, y), image.size.width, &grid.at(left, top + y));
    draw_text(grid, {left, top + image.size.height, cell_size.width, line_height}, caption, black);
  }
  return grid;
}

}  // namespace headrace
