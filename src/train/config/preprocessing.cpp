#include "train/config/preprocessing.hpp"

#include "core/error.hpp"
#include "data/sources/pixel_format.hpp"
#include "data/transforms/external_transform.hpp"
#include "data/transforms/registry.hpp"
#include "train/checkpoint/checkpoint.hpp"
#include "train/checkpoint/hf_hub.hpp"
#include "train/config/channel_adaptation.hpp"
#include "train/config/hub_config.hpp"
#include "train/config/image_size.hpp"
#include "train/config/recipe_origin.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;

constexpr std::array normalization_keys{"mean", "std"};

/// Returns each view of `views`, which is one list of transforms or a list of such lists.
std::vector<ConfigNode*> list_views(ConfigNode& views) {
  if (views.kind != ConfigNode::Kind::list) return {};
  if (views.items.empty() || views.items[0].kind != ConfigNode::Kind::list) return {&views};
  std::vector<ConfigNode*> view_nodes;
  view_nodes.reserve(views.items.size());
  for (ConfigNode& view : views.items) view_nodes.push_back(&view);
  return view_nodes;
}

/// Returns the transforms under `node` that have options, in order, including those inside containers.
std::vector<ConfigNode*> list_transforms(ConfigNode& node) {
  std::vector<ConfigNode*> transforms;
  if (node.kind == ConfigNode::Kind::map) transforms.push_back(&node);
  for (ConfigNode& item : node.items)
    std::ranges::copy(list_transforms(item), std::back_inserter(transforms));
  return transforms;
}

bool is_normalization(const ConfigNode* transform) { return transform->find("mean") != nullptr; }

/// Returns the interpolation filter of a resizing transform, or nullopt for any other transform, including
/// warps.
std::optional<std::string> find_resize_filter(const ConfigNode& transform) {
  static const std::vector<TransformSchema> schemas = get_transform_schemas();
  const ConfigNode* name = transform.find("name");
  const auto schema = std::ranges::find(schemas, name != nullptr ? name->text : "", &TransformSchema::name);
  if (schema == schemas.end()) return {};
  const auto option_schema = std::ranges::find(schema->option_schemas, "interpolation", &OptionSchema::key);
  if (option_schema == schema->option_schemas.end() ||
      std::ranges::count(option_schema->choices, "bicubic") == 0)
    return {};
  return Options(transform).get<std::string>("interpolation", option_schema->default_value.text, "");
}

/// Returns the first value under `key` that the user has set in `transforms`, or null.
const ConfigNode* find_user_value(const std::vector<ConfigNode*>& transforms, std::string_view key) {
  for (const ConfigNode* transform : transforms) {
    if (const ConfigNode* value = transform->find(key); value != nullptr && is_set_by_user(*value))
      return value;
  }
  return nullptr;
}

/// Returns the preprocessing that `val_view` applies. See `extract_normalization` for `training_views`.
ConfigNode extract_preprocessing(ConfigNode val_view, ConfigNode training_views) {
  if (is_dataset_view(val_view)) return {};
  ConfigNode preprocessing = extract_normalization(val_view, std::move(training_views));
  if (const auto size = find_output_size(val_view))
    preprocessing["image_size"] = ConfigNode::make_scalar(std::to_string(*size));
  std::vector<int> resize_size;
  for (const ConfigNode* transform : list_transforms(val_view)) {
    const auto size = Options(*transform).get<std::vector<int>>("size", {}, "", {1});
    if (const auto filter = find_resize_filter(*transform)) {
      preprocessing["interpolation"] = ConfigNode::make_scalar(*filter);
      resize_size = size;
    } else if (!size.empty() && !resize_size.empty()) {
      const double crop_ratio = 1.0 * std::ranges::max(size) / std::ranges::max(resize_size);
      preprocessing["crop_pct"] = ConfigNode::make_scalar(fmt::format("{}", crop_ratio));
      preprocessing["crop_mode"] = ConfigNode::make_scalar(resize_size.size() == 2 ? "squash" : "center");
    }
  }
  return preprocessing;
}

/// Adds the `ranges` that differ from the full range of their type to `preprocessing`.
ConfigNode add_value_ranges(ConfigNode preprocessing, ValueRanges ranges) {
  for (const SampleType type : sample_types) {
    if (ranges[type] == get_full_range(type)) ranges[type].reset();
  }
  if (ConfigNode value = ranges.to_config(); !value.keys.empty())
    preprocessing["value_range"] = std::move(value);
  return preprocessing;
}

bool is_identity(const ConfigNode& normalization) {
  Options options(normalization);
  return options.get_required<std::vector<double>>("mean", "") == std::vector{0.0} &&
         options.get_required<std::vector<double>>("std", "") == std::vector{1.0};
}

bool has_normalization(ConfigNode& view) {
  return std::ranges::any_of(list_transforms(view), is_normalization);
}

}  // namespace

ConfigNode extract_normalization(ConfigNode val_view, ConfigNode training_views) {
  if (is_dataset_view(val_view)) return {};
  ConfigNode preprocessing = parse_yaml("{mean: 0, std: 1}", "");
  std::vector<ConfigNode*> candidates = list_transforms(val_view);
  std::ranges::copy(list_transforms(training_views), std::back_inserter(candidates));
  if (const auto match = std::ranges::find_if(candidates, is_normalization); match != candidates.end()) {
    for (const char* key : normalization_keys) preprocessing[key] = (**match)[key];
  }
  return preprocessing;
}

ConfigNode read_preprocessing(const std::string& weights) {
  const fs::path path = resolve_weights_path(fetch_weights(weights));
  if (path.extension() == ".safetensors") {
    const MappedFile mapping(path);
    TensorFile file = parse_safetensors(mapping.bytes(), path);
    if (is_checkpoint(file)) {
      const Checkpoint checkpoint = parse_checkpoint(mapping.bytes(), path);
      Options data = Options(checkpoint.recipe).get_child("data", "");
      const ValueRanges ranges = get_configured_ranges(
          {.inferred_options = parse_yaml(checkpoint.state.dataset_metadata.inferred_options, path.string()),
           .pixels = parse_pixel_options(data)});
      return add_value_ranges(extract_preprocessing(data.get_raw("val_views", ""), data.get_raw("views", "")),
                              ranges);
    }
    if (file.metadata.contains("backbone") && file.metadata.contains("preprocessing")) {
      return add_value_ranges(
          extract_preprocessing(parse_yaml(file.metadata["preprocessing"], path.string()), {}),
          ValueRanges::parse_option(parse_yaml(file.metadata["value_range"], path.string())));
    }
  }
  const bool has_hub_name = path.filename() == "model.safetensors" || path.filename() == "pytorch_model.bin";
  return has_hub_name ? read_hub_preprocessing(path.parent_path()) : ConfigNode{};
}

void apply_preprocessing(const ConfigNode& preprocessing, int channel_count, ConfigNode& views,
                         ConfigNode& val_views) {
  std::vector<ConfigNode*> transforms = list_transforms(views);
  std::ranges::copy(list_transforms(val_views), std::back_inserter(transforms));

  const ConfigNode* filter = preprocessing.find("interpolation");
  if (filter != nullptr && find_user_value(transforms, "interpolation") == nullptr) {
    for (ConfigNode* transform : transforms) {
      if (find_resize_filter(*transform).value_or(filter->text) != filter->text)
        (*transform)["interpolation"] = *filter;
    }
  }

  if (preprocessing.find("mean") == nullptr) return;
  ConfigNode normalization = parse_yaml("{name: Normalize}", "");
  bool has_user_normalization = false;
  for (const char* key : normalization_keys) {
    // A value that the user sets in one view applies to the others too, so that all views agree.
    const ConfigNode* user_value = find_user_value(transforms, key);
    has_user_normalization |= user_value != nullptr;
    normalization[key] =
        user_value != nullptr
            ? *user_value
            : adapt_channel_values(Options(preprocessing, "backbone.weights").get_raw(key, "", true),
                                   channel_count);
    for (ConfigNode* transform : transforms) {
      if (is_normalization(transform) && !is_set_by_user((*transform)[key]))
        (*transform)[key] = normalization[key];
    }
  }
  if (has_user_normalization || is_identity(normalization)) return;
  for (ConfigNode* view_list : {&views, &val_views}) {
    for (ConfigNode* view : list_views(*view_list)) {
      if (!has_normalization(*view)) view->items.push_back(normalization);
    }
  }
}

void restore_preprocessing(const ConfigNode& recorded_views, ConfigNode& views) {
  ConfigNode recorded_copy = recorded_views;
  const std::vector<ConfigNode*> recorded_view_nodes = list_views(recorded_copy);
  const std::vector<ConfigNode*> view_nodes = list_views(views);
  for (size_t view_index = 0; view_index < std::min(view_nodes.size(), recorded_view_nodes.size());
       ++view_index) {
    const std::vector<ConfigNode*> recorded_transforms = list_transforms(*recorded_view_nodes[view_index]);
    const std::vector<ConfigNode*> transforms = list_transforms(*view_nodes[view_index]);
    for (size_t index = 0; index < std::min(transforms.size(), recorded_transforms.size()); ++index) {
      ConfigNode& transform = *transforms[index];
      if (transform["name"].text != (*recorded_transforms[index])["name"].text) continue;
      for (const char* key : {"mean", "std", "interpolation"}) {
        const ConfigNode* value = recorded_transforms[index]->find(key);
        if (value != nullptr && find_user_value({&transform}, key) == nullptr) transform[key] = *value;
      }
    }
    if (!has_normalization(*view_nodes[view_index]) && !recorded_transforms.empty() &&
        is_normalization(recorded_transforms.back()))
      view_nodes[view_index]->items.push_back(*recorded_transforms.back());
  }
}

EvaluationFraming get_framing(const ConfigNode& preprocessing) {
  Options options(preprocessing, "backbone.weights");
  return {.crop_ratio = options.get_optional<double>("crop_pct", "", {1e-3, 1e3}),
          .ignores_aspect_ratio = options.get_optional<std::string>("crop_mode", "") == "squash"};
}

}  // namespace headrace
