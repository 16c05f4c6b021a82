#include "data/transforms/registry.hpp"

#include "core/error.hpp"
#include "data/transforms/external_transform.hpp"
#include "data/transforms/transform_context.hpp"

namespace headrace {
namespace {

const std::vector<TransformDefinition>& get_transform_registry() {
  static const auto definitions = [] {
    std::vector<TransformDefinition> all_definitions;
    for (const auto get_definitions :
         {get_geometric_transforms, get_affine_transforms, get_perspective_transforms, get_elastic_transforms,
          get_random_resize_transforms, get_grid_mask_transforms, get_color_transforms,
          get_auto_augment_transforms, get_timm_transforms, get_mixup_transforms, get_detection_transforms,
          get_mosaic_transforms, get_container_transforms}) {
      std::ranges::copy(get_definitions(), std::back_inserter(all_definitions));
    }
    return all_definitions;
  }();
  return definitions;
}

TransformPtr make_transform(const ConfigNode& node, const std::string& key_path) {
  if (auto external_transform = make_external_transform(node))
    return std::make_shared<Transform>(*std::move(external_transform));
  std::vector<std::string> names;
  for (const TransformDefinition& definition : get_transform_registry()) names.emplace_back(definition.name);
  Options options(node, key_path);
  const std::string name =
      options.get_choice("name", "", names, "the name of the transform, as in {name: RandomCrop, size: 32}");
  const TransformDefinition& definition =
      *std::ranges::find(get_transform_registry(), name, &TransformDefinition::name);
  Transform transform = definition.make_transform(options);
  options.reject_unknown_keys();
  transform.name = definition.name;
  return std::make_shared<Transform>(std::move(transform));
}

}  // namespace

void EvaluationBuilder::add_evaluation_form(const ConfigNode& transform) {
  if (derive_external_form(transform, *this)) return;
  const std::string name = Options(transform).get_required<std::string>("name", "");
  std::ranges::find(get_transform_registry(), name, &TransformDefinition::name)
      ->derive_evaluation_form(transform, *this);
}

TransformList make_view(const ConfigNode& list, const std::string& key_path) {
  if (list.kind != ConfigNode::Kind::list && list.kind != ConfigNode::Kind::null) {
    fail_input("{}{} is {}; use a list of transforms", format_location(list), key_path, to_inline_yaml(list));
  }
  TransformList view;
  for (const ConfigNode& item : list.items)
    view.push_back(make_transform(item, fmt::format("{}[{}]", key_path, view.size())));
  return view;
}

std::vector<TransformList> make_views(const ConfigNode& lists, const std::string& key_path) {
  if (lists.kind != ConfigNode::Kind::list || lists.items.empty() ||
      lists.items[0].kind != ConfigNode::Kind::list)
    return {make_view(lists, key_path)};
  std::vector<TransformList> views;
  views.reserve(lists.items.size());
  for (const ConfigNode& list : lists.items)
    views.push_back(make_view(list, fmt::format("{}[{}]", key_path, views.size())));
  return views;
}

std::vector<TransformSchema> get_transform_schemas() {
  std::vector<TransformSchema> schemas;
  for (const TransformDefinition& definition : get_transform_registry()) {
    Options options = Options::make_schema_collector();
    definition.make_transform(options);
    schemas.push_back({std::string(definition.name), std::string(definition.help), options.get_schemas()});
  }
  return schemas;
}

}  // namespace headrace
