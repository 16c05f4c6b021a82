#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "train/config/recipe_origin.hpp"

namespace headrace {

/// Returns the recipe `name`. Throws InputError, which suggests the closest name, if there is none.
const BuiltInRecipe& get_built_in_recipe(std::string_view name);

/// Returns a built-in recipe, merged over those that it extends.
ConfigNode load_built_in_recipe(std::string_view name);

/// Loads a YAML file or a built-in recipe, merges it over the recipes that it `extends`, and applies the
/// `key=value` overrides. Throws InputError.
ConfigNode load_recipe(const std::string& file_or_name, const std::vector<std::string>& overrides);

}  // namespace headrace
