// Fuzzes a YAML recipe, an override that follows a zero byte, and the transforms that the recipe names.

#include "data/transforms/registry.hpp"
#include "fuzz/fuzz.hpp"

void headrace::fuzz::run_target(ByteSpan input) {
  const std::string_view text = as_text(input);
  const size_t end = std::min(text.find('\0'), text.size());
  ConfigNode recipe = parse_yaml(text.substr(0, end), "recipe.yaml");
  const std::string_view remainder = text.substr(std::min(end + 1, text.size()));
  if (!remainder.empty()) apply_override(recipe, remainder.substr(0, remainder.find('\0')));
  merge_config(recipe, parse_yaml(to_yaml(recipe), "resolved.yaml"));
  make_views(recipe["views"], "views");
}
