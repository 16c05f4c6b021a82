#include <fmt/format.h>

#include <algorithm>

#include "cli/commands.hpp"
#include "train/config/recipe.hpp"
#include "train/config/recipe_loader.hpp"

namespace headrace {
namespace {

struct RecipeGroup {
  std::string_view title;
  std::string_view task_name;
};

constexpr auto recipe_groups = std::to_array<RecipeGroup>({{"From pretrained weights"},
                                                           {"Classification", "classify"},
                                                           {"Segmentation", "segment"},
                                                           {"Detection", "detect"},
                                                           {"Text recognition", "text"},
                                                           {"Self-supervised learning"}});

size_t find_group_index(std::string_view recipe_name) {
  ConfigNode recipe = load_built_in_recipe(recipe_name);
  if (recipe.find("model") != nullptr || recipe["backbone"].find("weights") != nullptr) return 0;
  const ConfigNode& task = recipe["task"];
  const ConfigNode* name = task.find("name");
  const size_t index =
      std::ranges::find(recipe_groups, (name != nullptr ? *name : task).text, &RecipeGroup::task_name) -
      recipe_groups.begin();
  return std::min(index, recipe_groups.size() - 1);
}

void print_option(const OptionSchema& schema, const std::string& prefix) {
  const std::string value = schema.is_required ? "(required)" : to_inline_yaml(schema.default_value);
  const std::string choices =
      schema.choices.empty() ? "" : fmt::format(" ({})", fmt::join(schema.choices, ", "));
  fmt::print("  {:<36} {}{}\n", fmt::format("{}{}: {}", prefix, schema.key, value), schema.help, choices);
}

void print_section(Options section, const std::vector<ComponentSchema>& components) {
  for (const OptionSchema& schema : std::vector(section.get_schemas())) {
    if (std::ranges::count(components, section.get_full_key(schema.key), &ComponentSchema::kind) > 0)
      continue;
    if (schema.type == "map") {
      print_section(section.get_child(schema.key, ""), components);
    } else {
      print_option(schema, section.get_full_key(""));
    }
  }
}

void print_component(const std::string& kind, const std::string& name, const std::string& help,
                     const std::vector<OptionSchema>& option_schemas) {
  fmt::print("\n{} {}: {}\n", kind, name, help);
  for (const OptionSchema& schema : option_schemas) {
    if (schema.key != "name") print_option(schema, "");
  }
}

}  // namespace

int run_recipes_command(const std::string& name) {
  if (!name.empty()) {
    fmt::print("{}", get_built_in_recipe(name).text);
    return 0;
  }
  std::array<std::string, recipe_groups.size()> listings;
  for (const auto& [recipe_name, text] : get_built_in_recipes()) {
    // A recipe's first line is a comment that describes it.
    listings[find_group_index(recipe_name)] += fmt::format(
        "  {:<26} {}\n", recipe_name, text.starts_with("# ") ? text.substr(2, text.find('\n') - 2) : "");
  }
  for (size_t index = 0; index < listings.size(); ++index)
    fmt::print("{}{}:\n{}", index > 0 ? "\n" : "", recipe_groups[index].title, listings[index]);
  return 0;
}

int print_recipe_options() {
  const Options options = Options::make_schema_collector();
  /// Parsing a recipe declares all its options, which `options` collects.
  const Recipe described_recipe(options);
  const auto components = get_component_schemas();
  fmt::print("recipe\n");
  print_option({.key = "extends", .help = "the recipe file or built-in recipe that this recipe overrides"},
               "");
  print_section(options, components);
  for (const auto& [kind, name, help, option_schemas] : components)
    print_component(kind, name, help, option_schemas);
  for (const auto& [name, help, option_schemas] : get_transform_schemas())
    print_component("transform", name, help, option_schemas);
  return 0;
}

}  // namespace headrace
