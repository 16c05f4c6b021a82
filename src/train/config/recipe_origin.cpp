#include "train/config/recipe_origin.hpp"

#include <algorithm>

namespace headrace {

std::span<const BuiltInRecipe> get_built_in_recipes() {
  static const std::vector<BuiltInRecipe> recipes{
#include "built_in_recipes.inc"
  };
  return recipes;
}

const BuiltInRecipe* find_built_in_recipe(std::string_view name) {
  const auto recipes = get_built_in_recipes();
  const auto match = std::ranges::find(recipes, name, &BuiltInRecipe::name);
  return match == recipes.end() ? nullptr : &*match;
}

bool is_set_by_user(const ConfigNode& value) {
  const std::string source = value.location.substr(0, value.location.rfind(':'));
  return (!source.empty() && find_built_in_recipe(source) == nullptr) ||
         std::ranges::any_of(value.items, is_set_by_user);
}

}  // namespace headrace
