#include "data/transforms/evaluation.hpp"

#include <cmath>

#include "core/options.hpp"

namespace headrace {

void EvaluationBuilder::add_pixel_transform(ConfigNode transform) {
  transforms.push_back(std::move(transform));
}

void EvaluationBuilder::add_resize(ConfigNode transform) {
  if (framing.mode != Mode::letterbox) transforms.push_back(std::move(transform));
}

void EvaluationBuilder::add_crop(const ConfigNode& size) {
  if (framing.mode == Mode::center_crop) transforms.push_back(make_sized_transform("CenterCrop", size));
  if (framing.mode == Mode::letterbox) letterbox = make_sized_transform("Letterbox", size);
}

void EvaluationBuilder::add_letterbox(ConfigNode transform) {
  if (framing.mode == Mode::letterbox) {
    letterbox = std::move(transform);
  } else {
    transforms.push_back(std::move(transform));
  }
}

ConfigNode EvaluationBuilder::build_view() const {
  ConfigNode view{.kind = ConfigNode::Kind::list, .items = transforms};
  if (letterbox) view.items.insert(view.items.begin(), *letterbox);
  return view;
}

ConfigNode make_sized_transform(const std::string& name, ConfigNode size,
                                const ConfigNode& source_transform) {
  ConfigNode transform;
  transform["name"] = ConfigNode::make_scalar(name);
  transform["size"] = std::move(size);
  for (const char* key : {"interpolation", "antialias"}) {
    if (const ConfigNode* value = source_transform.find(key)) transform[key] = *value;
  }
  return transform;
}

ConfigNode make_mean_resize(double min_side, double max_side, const ConfigNode& source_transform) {
  const int64_t side = std::lround(std::sqrt(min_side * max_side));
  return make_sized_transform("Resize", ConfigNode::make_scalar(std::to_string(side)), source_transform);
}

std::vector<int> parse_dimensions(const ConfigNode& transform, std::string_view key) {
  return Options(transform).get_required<std::vector<int>>(key, "");
}

bool is_always_applied(const ConfigNode& transform) {
  return Options(transform).get_optional<double>("p", "") == 1;
}

void omit_transform(const ConfigNode& /*transform*/, EvaluationBuilder& /*builder*/) {}

void keep_pixel_transform(const ConfigNode& transform, EvaluationBuilder& builder) {
  builder.add_pixel_transform(transform);
}

void keep_if_always_applied(const ConfigNode& transform, EvaluationBuilder& builder) {
  if (is_always_applied(transform)) builder.add_pixel_transform(transform);
}

void derive_center_crop(const ConfigNode& transform, EvaluationBuilder& builder) {
  builder.add_crop(*transform.find("size"));
}

ConfigNode derive_evaluation_view(const ConfigNode& training_views, const EvaluationFraming& framing) {
  const std::vector<ConfigNode>& items = training_views.items;
  const bool is_nested = !items.empty() && items[0].kind == ConfigNode::Kind::list;
  EvaluationBuilder builder{.framing = framing};
  for (const ConfigNode& transform : is_nested ? items[0].items : items)
    builder.add_evaluation_form(transform);
  return builder.build_view();
}

}  // namespace headrace
