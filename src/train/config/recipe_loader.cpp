#include "train/config/recipe_loader.hpp"

#include <algorithm>
#include <filesystem>

#include "core/error.hpp"
#include "core/file_io.hpp"
#include "core/options.hpp"
#include "core/url.hpp"
#include "train/checkpoint/checkpoint.hpp"
#include "train/checkpoint/hf_hub.hpp"
#include "train/checkpoint/stored_code.hpp"
#include "train/config/backbone_selection.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;

constexpr size_t max_extends_depth = 64;

std::string format_suggestion(std::string_view name) {
  std::vector<std::string> names;
  for (const BuiltInRecipe& recipe : get_built_in_recipes()) names.emplace_back(recipe.name);
  const auto closest_name = find_closest_match(name, names);
  return closest_name ? fmt::format("did you mean {}?", *closest_name)
                      : "`headrace recipes` lists the built-in ones";
}

bool names_code(const ConfigNode& recipe, std::string_view key) {
  const ConfigNode* node = recipe.find(key);
  return node != nullptr &&
         is_code_name(node->find("name") != nullptr ? node->find("name")->text : node->text);
}

// Calls `update` on `recipe`. If a user's task replaces a built-in one, that still describes the data.
void update_recipe(ConfigNode& recipe, const std::function<void(ConfigNode&)>& update) {
  const bool has_built_in_task = recipe.find("task") != nullptr && !names_code(recipe, "task");
  const ConfigNode previous_task = has_built_in_task ? recipe["task"] : ConfigNode();
  update(recipe);
  // A built-in recipe's weights do not suit the backbone or the model that the user selects.
  const ConfigNode* backbone = recipe.find("backbone");
  const ConfigNode* weights = backbone != nullptr ? backbone->find("weights") : nullptr;
  if (weights != nullptr && !is_set_by_user(*weights) && parse_hub_repository(weights->text) &&
      (names_code(recipe, "model") ||
       (backbone->find("name") != nullptr && is_set_by_user(*backbone->find("name")))))
    recipe["backbone"].erase("weights");
  if (has_built_in_task && names_code(recipe, "task") && recipe.find("data_task") == nullptr)
    recipe["data_task"] = previous_task;
}

// A user's task has its own network, so only the weights that the user names apply to it.
void drop_built_in_backbone(ConfigNode& recipe) {
  if (recipe.find("backbone") == nullptr || names_code(recipe, "backbone")) return;
  const ConfigNode backbone = std::exchange(recipe["backbone"], {});
  for (const char* key : {"weights", "weights_prefix", "freeze"}) {
    if (const ConfigNode* value = backbone.find(key); value != nullptr && is_set_by_user(*value))
      recipe["backbone"][key] = *value;
  }
}

// `base_directory` is searched for a file called `name`. It is nullopt for the parent of a built-in recipe.
ConfigNode load_recipe_chain(const ConfigNode& name, const std::optional<fs::path>& base_directory,
                             std::vector<fs::path> visited_paths) {
  std::error_code ignored_error;
  const fs::path path = base_directory.value_or("") / name.text;
  const bool is_file = base_directory && fs::is_regular_file(path, ignored_error);
  const BuiltInRecipe* built_in_match = find_built_in_recipe(name.text);
  if (!is_file && built_in_match == nullptr) {
    fail_input("{}{} is neither a recipe file nor a built-in recipe; {}", format_location(name),
               path.string(), format_suggestion(name.text));
  }
  const fs::path canonical_path = is_file ? fs::canonical(path) : fs::path(name.text);
  if (std::ranges::count(visited_paths, canonical_path) > 0) {
    fail_input("{}extends is {}, which creates a cycle; remove it", format_location(name), name.text);
  }
  if (visited_paths.size() == max_extends_depth)
    fail_input("{}the extends chain has more than {} recipes; merge some of them", format_location(name),
               max_extends_depth);
  visited_paths.push_back(canonical_path);

  // `is_set_by_user` must be able to distinguish a file from the built-in recipe of the same name.
  const std::string origin =
      !is_file ? name.text : (find_built_in_recipe(path.string()) != nullptr ? "./" : "") + path.string();
  ConfigNode recipe = parse_yaml(is_file ? as_text(MappedFile(path).bytes()) : built_in_match->text, origin);
  if (recipe.kind != ConfigNode::Kind::map) {
    fail_input("{} is not a recipe; write key: value pairs, as `headrace recipes NAME` shows", origin);
  }
  // A run's recipe.yaml refers to the run's copy of a custom module, even if the directory has been moved.
  const bool is_run_record =
      recipe.find("about") != nullptr ||
      (path.filename() == "recipe.yaml" &&
       fs::exists(path.parent_path() / "checkpoints" / last_checkpoint_name, ignored_error));
  if (is_run_record) resolve_stored_copies(recipe, path.parent_path() / "checkpoints");
  const ConfigNode parent = recipe["extends"];
  recipe.erase("extends");
  if (parent.kind != ConfigNode::Kind::null && parent.kind != ConfigNode::Kind::scalar) {
    fail_input("{}extends is {}; use a single recipe name or path", format_location(parent),
               to_inline_yaml(parent));
  }
  ConfigNode base;
  if (parent.kind == ConfigNode::Kind::scalar)
    base = load_recipe_chain(parent, is_file ? std::optional(path.parent_path()) : std::nullopt,
                             std::move(visited_paths));
  update_recipe(base, [&](ConfigNode& node) { merge_config(node, recipe); });
  if (is_run_record) mark_code_as_stored(base);
  return base;
}

// If the user sets one of `keys` in `section`, removes the built-in recipe's values of `superseded_keys`.
void drop_superseded_values(ConfigNode& section, const std::vector<std::string>& keys,
                            const std::vector<std::string>& superseded_keys) {
  const auto has_user_value = [&](const std::string& key) {
    return section.find(key) != nullptr && is_set_by_user(section[key]);
  };
  if (std::ranges::none_of(keys, has_user_value)) return;
  for (const std::string& key : superseded_keys) {
    if (!has_user_value(key)) section.erase(key);
  }
}

void drop_superseded_defaults(ConfigNode& recipe) {
  drop_superseded_values(recipe, {"epochs"}, {"min_steps"});
  if (const ConfigNode* task = recipe.find("task");
      task != nullptr && task->find("lr_factors") != nullptr &&
      !Options(*task, "task").get<bool>("freeze_backbone", false, ""))
    drop_superseded_values(recipe["task"], {"freeze_backbone"}, {"lr_factors"});
  if (recipe.find("data") != nullptr)
    drop_superseded_values(recipe["data"], {"views", "val_views"}, {"image_size"});
  if (recipe.find("data") != nullptr) drop_superseded_values(recipe["data"], {"val_fraction"}, {"val"});
  if (recipe.find("schedule") == nullptr) return;
  for (const std::vector<std::string>& keys :
       {std::vector<std::string>{"warmup_epochs", "warmup_steps", "warmup_fraction"},
        {"milestones", "milestone_steps"}})
    drop_superseded_values(recipe["schedule"], keys, keys);
}

// A built-in `data.val` belongs to the built-in `data.train`. With the user's training set, it is kept only
// if it is in the working directory or next to that set, as for a pack of the same data.
void drop_unrelated_validation_set(ConfigNode& recipe) {
  const ConfigNode* data = recipe.find("data");
  const ConfigNode* train = data != nullptr ? data->find("train") : nullptr;
  const ConfigNode* val = data != nullptr ? data->find("val") : nullptr;
  if (train == nullptr || val == nullptr || !is_set_by_user(*train) || is_set_by_user(*val)) return;
  const std::filesystem::path path = val->text;
  std::error_code error;
  const bool is_related =
      path.is_absolute() ? train->text.starts_with(path.parent_path().native()) : exists(path, error);
  if (!is_related) recipe["data"].erase("val");
}

}  // namespace

const BuiltInRecipe& get_built_in_recipe(std::string_view name) {
  const BuiltInRecipe* match = find_built_in_recipe(name);
  if (match == nullptr) fail_input("{} is not a built-in recipe; {}", name, format_suggestion(name));
  return *match;
}

ConfigNode load_built_in_recipe(std::string_view name) {
  return load_recipe_chain(ConfigNode::make_scalar(std::string(name)), std::nullopt, {});
}

ConfigNode load_recipe(const std::string& file_or_name, const std::vector<std::string>& overrides) {
  ConfigNode recipe = load_recipe_chain(ConfigNode::make_scalar(file_or_name), "", {});
  // A run's recipe.yaml is a valid recipe, plus an `about` section that describes the environment.
  recipe.erase("about");
  for (const std::string& assignment : overrides)
    update_recipe(recipe, [&](ConfigNode& node) { apply_override(node, assignment); });
  redact_data_urls(recipe);
  drop_superseded_defaults(recipe);
  names_code(recipe, "task") ? drop_built_in_backbone(recipe) : select_backbone_from_weights(recipe);
  drop_unrelated_validation_set(recipe);
  return recipe;
}

}  // namespace headrace
