#include "core/config_node.hpp"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <charconv>
#include <unordered_map>
#include <unordered_set>

#include "core/error.hpp"

namespace headrace {
namespace {

// The parser needs several hundred times the text's size in memory.
constexpr size_t max_text_bytes = size_t{1} << 20;
constexpr int max_depth = 64;
// YAML aliases let a short text expand to a very large tree.
constexpr int max_value_count = 100'000;
constexpr size_t max_expanded_bytes = 16 * max_text_bytes;

[[noreturn]] void fail_depth_limit(std::string_view source_name) {
  fail_input("{} exceeds the nesting limit of {} levels; reduce its nesting depth", source_name, max_depth);
}

struct YamlConverter {
  using KeySet = std::unordered_set<std::string>;

  std::string_view source_name;
  int value_count = 0;
  size_t expanded_bytes = 0;

  void check_size_limits(const YAML::Node& node) {
    expanded_bytes += node.Scalar().size();
    if (value_count > max_value_count || expanded_bytes > max_expanded_bytes) {
      fail_input("{} is over the limit of {} values or {} bytes, with its aliases expanded; reduce its size",
                 source_name, max_value_count, max_expanded_bytes);
    }
  }

  std::string format_mark(const YAML::Mark& mark) const {
    return source_name.empty() ? "" : fmt::format("{}:{}", source_name, mark.line + 1);
  }

  ConfigNode convert_node(const YAML::Node& yaml_node, int depth) {
    if (depth > max_depth) fail_depth_limit(source_name);
    ++value_count;
    check_size_limits(yaml_node);
    ConfigNode node{.location = format_mark(yaml_node.Mark())};
    if (yaml_node.IsScalar()) {
      node.kind = ConfigNode::Kind::scalar;
      node.text = yaml_node.Scalar();
    } else if (yaml_node.IsSequence()) {
      node.kind = ConfigNode::Kind::list;
      for (const auto& item : yaml_node) node.items.push_back(convert_node(item, depth + 1));
    } else if (yaml_node.IsMap()) {
      node.kind = ConfigNode::Kind::map;
      KeySet seen_keys;
      for (const auto& entry : yaml_node) add_entry(node, seen_keys, entry.first, entry.second, depth + 1);
      apply_merge_key(node, seen_keys);
    }
    return node;
  }

  void add_entry(ConfigNode& map, KeySet& seen_keys, const YAML::Node& key, const YAML::Node& value,
                 int depth) {
    check_size_limits(key);
    if (!seen_keys.insert(key.Scalar()).second) {
      fail_input("{}: the key {} is duplicated; remove one", format_mark(key.Mark()), key.Scalar());
    }
    map.keys.push_back(key.Scalar());
    map.items.push_back(convert_node(value, depth));
    map.items.back().location = format_mark(key.Mark());
  }

  // yaml-cpp does not implement YAML's merge key, "<<".
  static void apply_merge_key(ConfigNode& map, KeySet& seen_keys) {
    const ConfigNode* merge_value = map.find("<<");
    if (merge_value == nullptr) return;
    const std::vector<ConfigNode> parents =
        merge_value->kind == ConfigNode::Kind::list ? merge_value->items : std::vector{*merge_value};
    map.erase("<<");
    for (const ConfigNode& parent : parents) {
      for (size_t i = 0; i < parent.keys.size(); ++i) {
        if (!seen_keys.insert(parent.keys[i]).second) continue;
        map.keys.push_back(parent.keys[i]);
        map.items.push_back(parent.items[i]);
      }
    }
  }
};

// yaml-cpp does not end a line at a bare carriage return, and treats a no-break space as part of a word.
std::string normalize_line_endings(std::string_view text, std::string_view source_name) {
  std::string normalized_text(text);
  for (size_t offset = 0; offset < normalized_text.size(); ++offset) {
    if (normalized_text[offset] == '\r' &&
        (offset + 1 == normalized_text.size() ||
         (normalized_text[offset + 1] != '\n' && normalized_text[offset + 1] != '\0')))
      normalized_text[offset] = '\n';
    if (offset > 0 && normalized_text.compare(offset, 2, "\u00a0") == 0 &&
        std::string_view(":-,\n ").find(normalized_text[offset - 1]) != std::string_view::npos) {
      fail_input("{}:{}: this line has a no-break space; replace it with an ASCII space", source_name,
                 std::count(normalized_text.data(), normalized_text.data() + offset, '\n') + 1);
    }
  }
  return normalized_text;
}

// YAML forbids tabs in indentation. If no line starts with a space, each tab is unambiguously one level.
std::string expand_indentation_tabs(const std::string& text) {
  if (text.find("\n ") != std::string::npos) return text;
  std::string expanded_text;
  bool is_indentation = true;
  for (const char character : text) {
    is_indentation = character == '\n' || (is_indentation && character == '\t');
    (is_indentation && character == '\t') ? expanded_text.append("  ") : expanded_text.append(1, character);
  }
  return expanded_text;
}

bool contains_map(const ConfigNode& node) {
  return std::ranges::any_of(node.items, [](const ConfigNode& item) {
    return item.kind == ConfigNode::Kind::map || contains_map(item);
  });
}

void emit_node(YAML::Emitter& emitter, const ConfigNode& node, bool use_flow_style) {
  switch (node.kind) {
    case ConfigNode::Kind::null:
      emitter << YAML::Null;
      return;
    case ConfigNode::Kind::scalar:
      emitter << node.text;
      return;
    case ConfigNode::Kind::list:
      emitter << (use_flow_style || !contains_map(node) ? YAML::Flow : YAML::Block) << YAML::BeginSeq;
      for (const ConfigNode& item : node.items)
        emit_node(emitter, item, use_flow_style || !contains_map(item));
      emitter << YAML::EndSeq;
      return;
    case ConfigNode::Kind::map:
      emitter << (use_flow_style ? YAML::Flow : YAML::Block) << YAML::BeginMap;
      for (size_t i = 0; i < node.keys.size(); ++i) {
        emitter << YAML::Key << node.keys[i] << YAML::Value;
        emit_node(emitter, node.items[i], use_flow_style);
      }
      emitter << YAML::EndMap;
  }
}

std::string serialize_node(const ConfigNode& node, bool use_flow_style) {
  YAML::Emitter emitter;
  emit_node(emitter, node, use_flow_style);
  return emitter.c_str();
}

void set_location(ConfigNode& node, const std::string& location) {
  node.location = location;
  for (ConfigNode& item : node.items) set_location(item, location);
}

// A scalar is shorthand for the map {name: scalar}.
void expand_name_shorthand(ConfigNode& node) {
  if (node.kind != ConfigNode::Kind::scalar) return;
  ConfigNode name_node = node;
  node["name"] = std::move(name_node);
}

bool changes_component_name(const ConfigNode& base, const ConfigNode& overrides) {
  const ConfigNode* base_name = base.find("name");
  const ConfigNode* override_name = overrides.find("name");
  return base_name != nullptr && override_name != nullptr && base_name->text != override_name->text;
}

}  // namespace

const ConfigNode* ConfigNode::find(std::string_view key) const {
  const auto it = std::ranges::find(keys, key);
  return it == keys.end() ? nullptr : &items[it - keys.begin()];
}

ConfigNode& ConfigNode::operator[](std::string_view key) {
  if (kind != Kind::map) *this = {.kind = Kind::map, .location = location};
  const auto it = std::ranges::find(keys, key);
  if (it != keys.end()) return items[it - keys.begin()];
  keys.emplace_back(key);
  return items.emplace_back();
}

void ConfigNode::erase(std::string_view key) {
  const auto it = std::ranges::find(keys, key);
  if (it == keys.end()) return;
  items.erase(items.begin() + (it - keys.begin()));
  keys.erase(it);
}

ConfigNode parse_yaml(std::string_view text, std::string_view source_name) {
  if (text.size() > max_text_bytes)
    fail_input("{} is over the limit of {} bytes for YAML; check the path", source_name, max_text_bytes);
  try {
    return YamlConverter{source_name}.convert_node(
        YAML::Load(expand_indentation_tabs(normalize_line_endings(text, source_name))), 0);
  } catch (const YAML::Exception& error) {
    // The parser's nesting limit is reported with this message.
    if (error.msg == YAML::ErrorMsg::BAD_FILE) fail_depth_limit(source_name);
    fail_input("{}:{}: this is not valid YAML ({}); check the quotes and brackets, and indent with spaces{}",
               source_name, error.mark.line + 1, error.msg,
               text.find('\t') != std::string_view::npos ? ", not with tabs" : "");
  }
}

std::string to_yaml(const ConfigNode& node) { return serialize_node(node, false) + "\n"; }

std::string to_inline_yaml(const ConfigNode& node) { return serialize_node(node, true); }

void merge_config(ConfigNode& base, const ConfigNode& overrides) {
  if (base.kind != ConfigNode::Kind::map || overrides.kind != ConfigNode::Kind::map ||
      changes_component_name(base, overrides)) {
    base = overrides;
    return;
  }
  std::unordered_map<std::string, size_t> index_by_key;
  for (const std::string& key : base.keys) index_by_key.emplace(key, index_by_key.size());
  for (size_t i = 0; i < overrides.keys.size(); ++i) {
    const auto [entry, is_inserted] = index_by_key.emplace(overrides.keys[i], base.keys.size());
    if (is_inserted) base.keys.push_back(overrides.keys[i]);
    merge_config(is_inserted ? base.items.emplace_back() : base.items[entry->second], overrides.items[i]);
  }
}

void apply_override(ConfigNode& root, std::string_view assignment) {
  const size_t separator_offset = assignment.find('=');
  if (separator_offset == std::string_view::npos || separator_offset == 0) {
    fail_input("'{}' is not an override; write key=value, as in optimizer.lr=0.1", assignment);
  }
  const std::string location = "command line";
  ConfigNode* node = &root;
  int depth = 0;
  for (std::string_view path = assignment.substr(0, separator_offset); !path.empty();) {
    const std::string_view path_component = path.substr(0, path.find_first_of(".[]"));
    path.remove_prefix(std::min(path.size(), path_component.size() + 1));
    if (path_component.empty()) continue;
    if (++depth > max_depth) fail_depth_limit("an override");
    if (node->kind == ConfigNode::Kind::list) {
      size_t index = 0;
      const auto [end, error] = std::from_chars(path_component.begin(), path_component.end(), index);
      if (error != std::errc() || end != path_component.end() || index >= node->items.size()) {
        fail_input("{}: '{}' is not an index into a list of size {}; indices start at 0", assignment,
                   path_component, node->items.size());
      }
      node = &node->items[index];
    } else {
      expand_name_shorthand(*node);
      node = &(*node)[path_component];
      if (node->location.empty()) node->location = location;
    }
  }
  // Only quoted values, collections and nulls are parsed as YAML, so that a path may contain " #" or ": ".
  const std::string_view text = assignment.substr(separator_offset + 1);
  const bool is_literal = !text.empty() && text.find_first_of("[{\"'") != 0 && text != "null" && text != "~";
  ConfigNode value = is_literal ? ConfigNode::make_scalar(std::string(text)) : parse_yaml(text, assignment);
  set_location(value, location);
  merge_config(*node, value);
}

}  // namespace headrace
