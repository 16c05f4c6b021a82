#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace headrace {

/// A YAML tree that records the source location of each value. Scalars remain text until `Options` parses
/// them.
struct ConfigNode {
  enum class Kind { null, scalar, list, map };

  Kind kind = Kind::null;
  std::string text;               ///< The value of a scalar.
  std::vector<std::string> keys;  ///< The keys of a map, parallel to `items`.
  std::vector<ConfigNode> items;  ///< The elements of a list, or the values of a map.
  std::string location;           ///< For example "simclr.yaml:14". May be empty.

  static ConfigNode make_scalar(std::string text) { return {.kind = Kind::scalar, .text = std::move(text)}; }

  /// Returns the value for `key`, or nullptr if the key is absent.
  const ConfigNode* find(std::string_view key) const;
  /// Returns the value for `key`, which is inserted if absent. Converts this node to a map.
  ConfigNode& operator[](std::string_view key);
  void erase(std::string_view key);
};

/// Parses YAML or JSON. Each value's location is "source_name:line", or empty if `source_name` is empty.
/// Throws InputError.
ConfigNode parse_yaml(std::string_view text, std::string_view source_name);

/// Serializes `node` as block-style YAML, with small collections in flow style.
std::string to_yaml(const ConfigNode& node);
/// Serializes `node` as flow-style YAML on one line, for error messages.
std::string to_inline_yaml(const ConfigNode& node);

/// Merges `overrides` into `base`: maps are merged key by key, and all other values are replaced. A map whose
/// `name` changes is replaced entirely, because its old options belong to another component.
void merge_config(ConfigNode& base, const ConfigNode& overrides);

/// Applies an assignment such as "optimizer.lr=0.1" or "data.views[0][1].p=0". The value is parsed as YAML.
/// Throws InputError.
void apply_override(ConfigNode& root, std::string_view assignment);

}  // namespace headrace
