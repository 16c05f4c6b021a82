#include "train/config/recipe_completion.hpp"

#include "core/error.hpp"
#include "data/transforms/external_transform.hpp"
#include "train/checkpoint/hf_hub.hpp"
#include "train/checkpoint/module_trust.hpp"
#include "train/config/channel_adaptation.hpp"
#include "train/config/hub_config.hpp"
#include "train/config/image_size.hpp"
#include "train/config/preprocessing.hpp"
#include "train/config/recipe_loader.hpp"
#include "train/python_data.hpp"

namespace headrace {
namespace {

/// The fraction of `epochs` that replaces a built-in recipe's warm-up if that is longer than the run.
constexpr double shortened_warmup_fraction = 0.1;

ConfigNode broadcast_node(const ConfigNode& node, const ProcessGroup& group, std::string_view origin) {
  return parse_yaml(group.broadcast(to_yaml(node)), origin);
}

// Returns the recorded view with the code of `derived_view`, since only that has been trusted and loaded.
ConfigNode replace_recorded_code(ConfigNode recorded_view, ConfigNode derived_view) {
  const std::vector<ConfigNode*> recorded_code = list_transform_code(recorded_view);
  const std::vector<ConfigNode*> derived_code = list_transform_code(derived_view);
  if (recorded_code.size() != derived_code.size()) return derived_view;
  for (size_t i = 0; i < recorded_code.size(); ++i) *recorded_code[i] = *derived_code[i];
  return recorded_view;
}

bool has_hub_model(const Recipe& recipe) {
  return recipe.engine.custom_model && recipe.engine.custom_model->is_hub_model();
}

bool has_auto_image_size(const ConfigNode& data) {
  return data.find("image_size") != nullptr && data.find("image_size")->text == "auto";
}

// Replaces `data.image_size: auto` by `size`, which may be null.
void resolve_image_size(const ConfigNode* size, ConfigNode& data) {
  if (!has_auto_image_size(data)) return;
  data["image_size"] = size != nullptr ? *size : ConfigNode();
  const std::optional<int> output_size = find_output_size(data["views"]);
  if (!output_size || data["image_size"].kind == ConfigNode::Kind::null) return data.erase("image_size");
  for (const char* key : {"views", "val_views"}) scale_views(data[key], std::stod(size->text) / *output_size);
}

// The recipe stores the architecture of a model on Hugging Face, so that using the run needs no download.
void add_hub_architecture(const std::optional<CodeReference>& code, const char* key,
                          ConfigNode recorded_recipe, const ProcessGroup& group, ConfigNode& node) {
  if (!code || !code->is_hub_model()) return;
  if (node[key].find("config") != nullptr) return;
  std::string architecture;
  if (group.rank() == 0) {
    const auto recorded_code = CodeReference::parse_node(
        recorded_recipe[key]["name"].text == code->name ? recorded_recipe[key] : ConfigNode(), key);
    architecture = recorded_code && is_trusted_code(recorded_code->format_call())
                       ? recorded_recipe[key]["config"].text
                       : read_hub_architecture(fetch_weights(code->name).parent_path(), code->name);
  }
  if (node[key].kind == ConfigNode::Kind::scalar) node[key]["name"] = ConfigNode(node[key]);
  node[key]["config"] = ConfigNode::make_scalar(group.broadcast(architecture));
}

bool has_override(const ConfigNode& node) {
  return node.location == "command line" || std::ranges::any_of(node.items, has_override);
}

// YAML aliases have the location of their anchor, but are copies, so an override changes only one.
void report_unchanged_aliases(const ConfigNode& views, std::vector<std::string>& messages) {
  for (size_t index = 0; index < views.items.size(); ++index) {
    const ConfigNode& view = views.items[index];
    if (view.kind != ConfigNode::Kind::list) return;
    for (size_t other_index = index + 1; other_index < views.items.size(); ++other_index) {
      const ConfigNode& other_view = views.items[other_index];
      const bool is_changed = has_override(view);
      if (view.location != other_view.location || is_changed == has_override(other_view)) continue;
      messages.push_back(
          fmt::format("the override changes data.views[{}], but data.views[{}] is unchanged; override it too "
                      "to keep them equal",
                      is_changed ? index : other_index, is_changed ? other_index : index));
    }
  }
}

// A detector is evaluated at the size of its own processor, and trains at a similar scale. Returns its
// evaluation view.
ConfigNode adopt_detector_size(const ConfigNode& resize_options, ConfigNode& data) {
  ConfigNode resize = parse_yaml("{name: Resize}", "");
  merge_config(resize, resize_options);
  const bool keeps_aspect_ratio = resize["size"].kind == ConfigNode::Kind::scalar;
  ConfigNode training_resize = resize;
  if (keeps_aspect_ratio) {
    // A batch needs one size. This square contains a 4:3 image at the scale of the evaluation.
    training_resize =
        parse_yaml(fmt::format("{{name: Letterbox, size: {}}}", std::stoi(resize["size"].text) * 4 / 3), "");
    if (data["val_batch_size"].kind == ConfigNode::Kind::null || !is_set_by_user(data["val_batch_size"]))
      data["val_batch_size"] = ConfigNode::make_scalar("1");
  }
  for (ConfigNode& transform : data["views"].items) {
    if (transform.find("name") != nullptr && transform["name"].text == "Resize") transform = training_resize;
  }
  return {.kind = ConfigNode::Kind::list, .items = {resize}};
}

void restore_recorded_values(const Recipe& recipe, ConfigNode recorded_recipe,
                             CompletedRecipe& completed_recipe) {
  ConfigNode& schedule = completed_recipe.node["schedule"];
  if (const ConfigNode* warmup = schedule.find("warmup_epochs");
      warmup != nullptr && !is_set_by_user(*warmup))
    schedule["warmup_epochs"] = recorded_recipe["schedule"]["warmup_epochs"];

  ConfigNode& recorded_data = recorded_recipe["data"];
  resolve_image_size(recorded_data.find("image_size"), completed_recipe.node["data"]);
  ConfigNode views = completed_recipe.node["data"]["views"];
  ConfigNode val_views = completed_recipe.node["data"]["val_views"];
  if (has_hub_model(recipe)) {
    if (!is_set_by_user(views)) views = recorded_data["views"];
    if (!recipe.data.val_batch_size)
      completed_recipe.node["data"]["val_batch_size"] = recorded_data["val_batch_size"];
  }
  if (has_hub_model(recipe) || recorded_recipe["backbone"]["weights"].kind != ConfigNode::Kind::null) {
    restore_preprocessing(recorded_data["views"], views);
    restore_preprocessing(recorded_data["val_views"], val_views);
    completed_recipe.messages.push_back("preprocessing, as the run recorded it: " +
                                        to_inline_yaml(recorded_data["val_views"]));
  }
  // If the training views differ, the resume error then reports only that difference.
  if (val_views.kind == ConfigNode::Kind::null)
    val_views = replace_recorded_code(recorded_data["val_views"], recipe.data.val_views);
  completed_recipe.node["data"]["views"] = std::move(views);
  completed_recipe.node["data"]["val_views"] = std::move(val_views);
}

void limit_warmup(const Recipe& recipe, CompletedRecipe& completed_recipe) {
  ConfigNode& schedule = completed_recipe.node["schedule"];
  Options options(schedule, "schedule");
  const auto warmup_epochs = options.get<double>("warmup_epochs", 0, "");
  const auto epoch_count = static_cast<double>(recipe.epoch_count);
  if (warmup_epochs <= epoch_count) return;
  if (is_set_by_user(schedule["warmup_epochs"])) {
    options.reject_value(
        "warmup_epochs",
        fmt::format("epochs is {0}, so the learning rate would never reach its peak; use {0} or "
                    "less, or end a longer run early with stop_at_epoch",
                    recipe.epoch_count));
  }
  const std::string shortened_epochs = fmt::format("{:.6g}", shortened_warmup_fraction * epoch_count);
  schedule["warmup_epochs"] = ConfigNode::make_scalar(shortened_epochs);
  completed_recipe.messages.push_back(
      fmt::format("schedule.warmup_epochs is {}, since the built-in recipe's {} exceeds epochs={}",
                  shortened_epochs, warmup_epochs, recipe.epoch_count));
}

void apply_pretrained_preprocessing(const Recipe& recipe, const Source& training_set, int channel_count,
                                    const ProcessGroup& group, CompletedRecipe& completed_recipe) {
  const std::string weights = group.broadcast(recipe.engine.get_initial_weights());
  if (weights.empty()) return;
  const ConfigNode preprocessing =
      broadcast_node(group.rank() == 0 ? read_preprocessing(weights) : ConfigNode{}, group, weights);
  ConfigNode& data = completed_recipe.node["data"];
  ConfigNode image_size = Options(preprocessing).get_raw("image_size", "");
  if (has_auto_image_size(data) && image_size.kind == ConfigNode::Kind::scalar) {
    const std::string limited_size =
        std::to_string(limit_upscaling(std::stoi(image_size.text), training_set));
    if (limited_size != image_size.text) {
      completed_recipe.messages.push_back(
          fmt::format("data.image_size: auto is {}, not the weights' {}, since the images are small",
                      limited_size, image_size.text));
    }
    image_size.text = limited_size;
  }
  resolve_image_size(&image_size, data);
  if (const ConfigNode* resize = preprocessing.find("resize");
      resize != nullptr && has_hub_model(recipe) &&
      recipe.engine.task.prediction_type == PredictionType::boxes && data.find("image_size") == nullptr &&
      !is_set_by_user(data["views"]) && data["val_views"].kind == ConfigNode::Kind::null) {
    ConfigNode val_view = adopt_detector_size(*resize, data);
    data["val_views"] = std::move(val_view);
  }
  ConfigNode views = data["views"];
  ConfigNode val_views = data["val_views"];
  apply_preprocessing(preprocessing, channel_count, views, val_views);
  make_views(views, "data.views");
  if (val_views.kind == ConfigNode::Kind::null)
    val_views = recipe.engine.make_default_evaluation_view(views, get_framing(preprocessing));
  completed_recipe.node["data"]["views"] = std::move(views);
  completed_recipe.node["data"]["val_views"] = val_views;
  completed_recipe.messages.push_back(fmt::format("preprocessing, from {}: {}",
                                                  preprocessing.kind == ConfigNode::Kind::null
                                                      ? "the recipe, since backbone.weights records none"
                                                      : "the pretrained weights unless your recipe sets it",
                                                  to_inline_yaml(val_views)));
  // The range is not adopted, since it depends on the sensor and the units of the dataset.
  if (const ConfigNode* range = preprocessing.find("value_range");
      range != nullptr && recipe.data.source_options.pixels.value_range.kind == ConfigNode::Kind::null) {
    completed_recipe.messages.push_back(fmt::format(
        "backbone.weights was trained with data.value_range={}; set that if data.train has the same units",
        to_inline_yaml(*range)));
  }
}

}  // namespace

CompletedRecipe complete_recipe(ConfigNode user_recipe, const Recipe& recipe,
                                const ConfigNode& recorded_recipe, const Source& training_set,
                                int channel_count, const ProcessGroup& group) {
  CompletedRecipe completed_recipe{std::move(user_recipe)};
  report_unchanged_aliases(recipe.data.views, completed_recipe.messages);
  // `recipe.data.views`, which replace the node's, are already scaled to `image_size`.
  if (recipe.data.view_scale != 1)
    scale_views(completed_recipe.node["data"]["val_views"], recipe.data.view_scale);
  const EngineConfig& engine = recipe.engine;
  add_hub_architecture(engine.custom_model, "model", recorded_recipe, group, completed_recipe.node);
  add_hub_architecture(engine.custom_backbone, "backbone", recorded_recipe, group, completed_recipe.node);
  if (engine.teacher)
    add_hub_architecture(engine.teacher->custom_backbone, "teacher", recorded_recipe, group,
                         completed_recipe.node);
  if (std::string message = adapt_views_to_channels(completed_recipe.node, recipe.data, channel_count);
      !message.empty())
    completed_recipe.messages.push_back(std::move(message));
  if (ConfigNode rank_0_recipe = broadcast_node(recorded_recipe, group, "the resumed run");
      rank_0_recipe.kind != ConfigNode::Kind::null) {
    restore_recorded_values(recipe, std::move(rank_0_recipe), completed_recipe);
  } else {
    limit_warmup(recipe, completed_recipe);
    apply_pretrained_preprocessing(recipe, training_set, channel_count, group, completed_recipe);
  }
  return completed_recipe;
}

bool replace_unused_views(ConfigNode& recipe, const DataConfig& config, const Source& training_set) {
  if (training_set.get_collated_dataset() == nullptr) return false;
  const size_t view_count = std::max<size_t>(load_collated_example(training_set).views.size(), 1);
  recipe["data"]["views"] = {.kind = ConfigNode::Kind::list,
                             .items = std::vector(view_count, make_dataset_view())};
  // The entries of a derived view keep their locations, but the list has none.
  const bool has_user_view = is_set_by_user({.location = config.val_views.location});
  recipe["data"]["val_views"] = has_user_view ? config.val_views : make_dataset_view();
  return true;
}

}  // namespace headrace
