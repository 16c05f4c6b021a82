#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "core/options.hpp"

namespace headrace {

/// A component that a recipe can select by `name`. `parse_options` reads its options and allocates no
/// tensors.
template <class Spec>
struct RegistryEntry {
  std::string name;
  std::string help;
  Spec (*parse_options)(Options& options);
};

template <class Spec>
using Registry = std::vector<RegistryEntry<Spec>>;

/// Parses the options of the component that `options` names. An empty `default_name` makes the name required.
template <class Spec>
Spec parse_component(Options options, const Registry<Spec>& registry, std::string_view default_name) {
  std::vector<std::string> names;
  names.reserve(registry.size());
  for (const RegistryEntry<Spec>& entry : registry) names.push_back(entry.name);
  const std::string name = options.get_choice("name", default_name, names, "the implementation to use");
  return std::ranges::find(registry, name, &RegistryEntry<Spec>::name)->parse_options(options);
}

}  // namespace headrace
