#pragma once

#include <span>
#include <string_view>

#include "core/config_node.hpp"

namespace headrace {

/// A file of recipes/ that is compiled into the executable.
struct BuiltInRecipe {
  std::string_view name;
  std::string_view text;
};

std::span<const BuiltInRecipe> get_built_in_recipes();
/// Returns the recipe `name`, or null.
const BuiltInRecipe* find_built_in_recipe(std::string_view name);

/// Returns whether any part of `value` comes from a recipe file or an override, and not from a built-in
/// recipe or a default.
bool is_set_by_user(const ConfigNode& value);

}  // namespace headrace
