#include "train/config/image_size.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/error.hpp"
#include "core/options.hpp"
#include "data/sample_visualization.hpp"
#include "data/transforms/external_transform.hpp"

namespace headrace {
namespace {

constexpr std::array output_size_keys{"size", "height", "target_size"};

void scale_value(ConfigNode& value, double factor) {
  for (ConfigNode& item : value.items) scale_value(item, factor);
  if (value.kind == ConfigNode::Kind::scalar)
    value.text = std::to_string(std::max<int64_t>(std::llround(std::stod(value.text) * factor), 1));
}

}  // namespace

std::optional<int> find_output_size(const ConfigNode& views) {
  std::optional<int> size;
  for (const ConfigNode& item : views.items) {
    if (item.kind == ConfigNode::Kind::list) size = std::max(size, find_output_size(item));
    if (item.kind != ConfigNode::Kind::map || is_transform_code(item)) continue;
    if (const ConfigNode* children = item.find("transforms");
        children != nullptr && find_output_size(*children))
      size = find_output_size(*children);
    for (const char* key : output_size_keys) {
      if (const auto sides = Options(item).get<std::vector<int>>(key, {}, ""); !sides.empty())
        size = std::ranges::max(sides);
    }
  }
  return size;
}

int limit_upscaling(int pretrained_size, const Source& training_set) {
  constexpr int64_t max_sample_count = 9;
  constexpr int max_factor = 5;
  constexpr int min_size = 128;
  constexpr int size_multiple = 32;
  if (pretrained_size <= min_size || training_set.get_collated_dataset() != nullptr) return pretrained_size;
  const int64_t sample_count = std::min(training_set.size(), max_sample_count);
  std::vector<int> sides(sample_count, pretrained_size);
  for (int64_t index = 0; index < sample_count; ++index) {
    try {
      const Size size = load_sample_image(training_set, index * training_set.size() / sample_count).size;
      sides[index] = std::max(size.width, size.height);
    } catch (const InputError&) {
      continue;  // The loader reports or skips a corrupt image.
    }
  }
  std::ranges::sort(sides);
  const int limit =
      (max_factor * sides.at(sides.size() / 2) + size_multiple - 1) / size_multiple * size_multiple;
  return std::clamp(limit, min_size, pretrained_size);
}

void scale_views(ConfigNode& views, double factor) {
  for (ConfigNode& item : views.items) {
    if (item.kind == ConfigNode::Kind::list) scale_views(item, factor);
    if (item.kind != ConfigNode::Kind::map || is_transform_code(item)) continue;
    // In the transforms that filter boxes, `min_size` is a box's.
    const bool has_size_range = item["name"].text.starts_with("Random");
    for (size_t index = 0; index < item.keys.size(); ++index) {
      const std::string& key = item.keys[index];
      if (key == "transforms") scale_views(item.items[index], factor);
      if (std::ranges::count(output_size_keys, key) > 0 || key == "max_size" || key == "max_width" ||
          (key == "min_size" && has_size_range))
        scale_value(item.items[index], factor);
    }
  }
}

}  // namespace headrace
