#include "core/options.hpp"

#include <fmt/format.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "core/error.hpp"
#include "core/text/edit_distance.hpp"

namespace headrace {
namespace {

template <class T>
constexpr bool is_list = false;
template <class T>
constexpr bool is_list<std::vector<T>> = true;

template <class T>
std::string get_type_name() {
  if constexpr (is_list<T>) {
    return get_type_name<typename T::value_type>() + "s";
  } else if constexpr (std::is_same_v<T, bool>) {
    return "bool";
  } else if constexpr (std::is_integral_v<T>) {
    return "int";
  } else {
    return std::is_floating_point_v<T> ? "float" : "str";
  }
}

template <class T>
std::string describe_valid_values(ValueRange range) {
  if constexpr (is_list<T>) {
    return describe_valid_values<typename T::value_type>(range) + ", or a list of such values";
  } else if constexpr (std::is_same_v<T, bool>) {
    return "true or false";
  } else if constexpr (std::is_arithmetic_v<T>) {
    const char* type_description = std::is_integral_v<T> ? "an integer" : "a value";
    if (std::isfinite(range.high))
      return fmt::format("{} from {} to {}", type_description, range.low, range.high);
    if (std::isfinite(range.low)) return fmt::format("{} of {} or more", type_description, range.low);
    return std::is_integral_v<T> ? type_description : "a number";
  } else {
    return "a single string";
  }
}

template <class T>
std::optional<T> parse_number_in_range(std::string text, ValueRange range) {
  std::erase(text, '_');
  // A long double represents every 64-bit integer exactly, and lets "1e4" and "10.0" parse as integers.
  long double value = 0;
  if (!YAML::convert<long double>::decode(YAML::Node(text), value) || !std::isfinite(value)) return {};
  if (std::abs(value) > std::numeric_limits<T>::max()) return {};
  if (std::is_integral_v<T> && value != std::floor(value)) return {};
  const auto result = static_cast<T>(value);
  if (result < range.low || result > range.high) return {};
  return result;
}

template <class T>
std::optional<T> parse_value(const ConfigNode& node, ValueRange range) {
  if constexpr (is_list<T>) {
    T values;
    for (const ConfigNode& item : node.kind == ConfigNode::Kind::list ? node.items : std::vector{node}) {
      const auto value = parse_value<typename T::value_type>(item, range);
      if (!value) return {};
      values.push_back(*value);
    }
    return values;
  } else if (node.kind != ConfigNode::Kind::scalar) {
    return {};
  } else if constexpr (std::is_same_v<T, bool>) {
    bool value = false;
    return YAML::convert<bool>::decode(YAML::Node(node.text), value) ? std::optional(value) : std::nullopt;
  } else if constexpr (std::is_arithmetic_v<T>) {
    return parse_number_in_range<T>(node.text, range);
  } else {
    return node.text;
  }
}

template <class T>
ConfigNode to_node(const T& value) {
  if constexpr (is_list<T>) {
    ConfigNode list{.kind = ConfigNode::Kind::list};
    for (const auto& item : value) list.items.push_back(to_node(item));
    return list;
  } else {
    return ConfigNode::make_scalar(fmt::format("{}", value));
  }
}

template <class T>
T make_placeholder(ValueRange range) {
  if constexpr (is_list<T>) {
    return {make_placeholder<typename T::value_type>(range)};
  } else if constexpr (std::is_arithmetic_v<T>) {
    return static_cast<T>(std::clamp(1.0, range.low, range.high));
  } else {
    return {};
  }
}

template <class T>
std::optional<T> read_value(const Options& options, const ConfigNode* node, std::string_view key,
                            ValueRange range) {
  if (node == nullptr) return {};
  auto value = parse_value<T>(*node, range);
  if (!value) options.reject_value(key, "use " + describe_valid_values<T>(range));
  return value;
}

size_t compute_case_insensitive_distance(std::string_view a, std::string_view b) {
  const auto to_lowercase = [](std::string_view word) {
    std::u32string characters;
    for (const unsigned char character : word) characters += std::tolower(character);
    return characters;
  };
  return compute_edit_distance(to_lowercase(a), to_lowercase(b));
}

}  // namespace

struct Options::State {
  ConfigNode node;
  std::string key_prefix;
  bool is_collecting_schema = false;
  std::vector<OptionSchema> schemas;
  std::map<std::string, Options, std::less<>> children;

  std::vector<std::string> get_declared_keys() const {
    std::vector<std::string> keys;
    keys.reserve(schemas.size());
    for (const OptionSchema& schema : schemas) keys.push_back(schema.key);
    return keys;
  }
};

Options::Options(ConfigNode node, std::string key_prefix) : state_(std::make_shared<State>()) {
  if (node.kind == ConfigNode::Kind::list) {
    fail_input("{}{} is a list; write it as key: value pairs", format_location(node),
               key_prefix.empty() ? "the top level" : key_prefix);
  }
  if (node.kind == ConfigNode::Kind::scalar) {
    state_->node.location = node.location;
    state_->node["name"] = std::move(node);
  } else {
    state_->node = std::move(node);
  }
  state_->key_prefix = std::move(key_prefix);
}

Options Options::make_schema_collector() {
  Options options;
  options.state_->is_collecting_schema = true;
  return options;
}

bool Options::is_collecting_schema() const { return state_->is_collecting_schema; }

Options Options::with_traits(OptionTraits traits) const {
  Options copy = *this;
  copy.traits_ = traits;
  return copy;
}

OptionScope Options::get_scope(std::string_view dotted_key) const {
  const std::string_view key = dotted_key.substr(0, dotted_key.find('.'));
  const auto schema = std::ranges::find(state_->schemas, key, &OptionSchema::key);
  if (schema == state_->schemas.end()) return OptionScope::run;
  const auto child = state_->children.find(key);
  if (key == dotted_key || child == state_->children.end()) return schema->traits.scope;
  return std::max(schema->traits.scope, child->second.get_scope(dotted_key.substr(key.size() + 1)));
}

const ConfigNode* Options::declare_option(OptionSchema schema) {
  schema.traits = traits_;
  const ConfigNode* node = state_->node.find(schema.key);
  if (node != nullptr && node->kind == ConfigNode::Kind::null) node = nullptr;
  if (node == nullptr && schema.is_required && !state_->is_collecting_schema) {
    const auto closest_key = find_closest_match(schema.key, state_->node.keys);
    const auto declared_keys = state_->get_declared_keys();
    const bool is_typo = closest_key && *closest_key != schema.key &&
                         std::ranges::find(declared_keys, *closest_key) == declared_keys.end();
    fail_input("{}{} is missing; {}", format_location(state_->node), get_full_key(schema.key),
               is_typo ? fmt::format("is {} a misspelling of it?", *closest_key) : "set it: " + schema.help);
  }
  if (std::ranges::count(state_->schemas, schema.key, &OptionSchema::key) == 0) {
    state_->schemas.push_back(std::move(schema));
  }
  return node;
}

template <class T>
T Options::get(std::string_view key, std::type_identity_t<T> default_value, std::string_view help,
               ValueRange range) {
  const ConfigNode* node = declare_option(
      {std::string(key), get_type_name<T>(), false, to_node(default_value), std::string(help), range});
  return read_value<T>(*this, node, key, range).value_or(std::move(default_value));
}

template <class T>
T Options::get_required(std::string_view key, std::string_view help, ValueRange range) {
  const ConfigNode* node =
      declare_option({std::string(key), get_type_name<T>(), true, {}, std::string(help), range});
  return read_value<T>(*this, node, key, range).value_or(make_placeholder<T>(range));
}

template <class T>
std::optional<T> Options::get_optional(std::string_view key, std::string_view help, ValueRange range) {
  return read_value<T>(
      *this, declare_option({std::string(key), get_type_name<T>(), false, {}, std::string(help), range}), key,
      range);
}

#define HEADRACE_OPTION_TYPE(T)                                                                        \
  template T Options::get<T>(std::string_view, std::type_identity_t<T>, std::string_view, ValueRange); \
  template T Options::get_required<T>(std::string_view, std::string_view, ValueRange);                 \
  template std::optional<T> Options::get_optional<T>(std::string_view, std::string_view, ValueRange);
HEADRACE_OPTION_TYPE(bool)
HEADRACE_OPTION_TYPE(int)
HEADRACE_OPTION_TYPE(int64_t)
HEADRACE_OPTION_TYPE(double)
HEADRACE_OPTION_TYPE(std::string)
HEADRACE_OPTION_TYPE(std::vector<int>)
HEADRACE_OPTION_TYPE(std::vector<double>)
HEADRACE_OPTION_TYPE(std::vector<std::string>)
#undef HEADRACE_OPTION_TYPE

std::string Options::get_choice(std::string_view key, std::string_view default_value,
                                std::vector<std::string> choices, std::string_view help) {
  const ConfigNode* node = declare_option(
      {.key = std::string(key),
       .type = "str",
       .is_required = default_value.empty(),
       .default_value =
           default_value.empty() ? ConfigNode{} : ConfigNode::make_scalar(std::string(default_value)),
       .help = std::string(help),
       .choices = choices});
  if (node == nullptr) return default_value.empty() ? choices.front() : std::string(default_value);
  if (std::ranges::find(choices, node->text) != choices.end()) return node->text;
  const auto closest_match = find_closest_match(node->text, choices);
  reject_value(key, closest_match ? fmt::format("did you mean {}?", *closest_match)
                                  : fmt::format("use one of {}", fmt::join(choices, ", ")));
}

Options Options::get_child(std::string_view key, std::string_view help) {
  const ConfigNode* node =
      declare_option({.key = std::string(key), .type = "map", .help = std::string(help)});
  auto it = state_->children.find(key);
  if (it == state_->children.end()) {
    const Options child_options(node != nullptr ? *node : ConfigNode{.location = state_->node.location},
                                get_full_key(key));
    child_options.state_->is_collecting_schema = state_->is_collecting_schema;
    it = state_->children.emplace(key, child_options).first;
  }
  return it->second;
}

ConfigNode Options::get_raw(std::string_view key, std::string_view help, bool is_required) {
  const ConfigNode* node = declare_option(
      {.key = std::string(key), .type = "any", .is_required = is_required, .help = std::string(help)});
  return node != nullptr ? *node : ConfigNode{};
}

void Options::reject_value(std::string_view key, std::string_view hint) const {
  const ConfigNode* node = state_->node.find(key);
  if (node != nullptr)
    fail_input("{}{} is {}; {}", format_location(*node), get_full_key(key), to_inline_yaml(*node), hint);
  const auto schema = std::ranges::find(state_->schemas, key, &OptionSchema::key);
  const bool has_default =
      schema != state_->schemas.end() && schema->default_value.kind != ConfigNode::Kind::null;
  fail_input("{}{} is {}; {}", format_location(state_->node), get_full_key(key),
             has_default ? to_inline_yaml(schema->default_value) + " by default" : "not set", hint);
}

void Options::reject_unknown_keys() const {
  const auto declared_keys = state_->get_declared_keys();
  for (const std::string& key : state_->node.keys) {
    if (std::ranges::find(declared_keys, key) != declared_keys.end()) continue;
    const auto closest_match = find_closest_match(key, declared_keys);
    fail_input("{}{} is an unknown key; {}", format_location(*state_->node.find(key)), get_full_key(key),
               closest_match ? fmt::format("did you mean {}?", get_full_key(*closest_match))
               : declared_keys.empty()
                   ? "remove it"
                   : fmt::format("the valid keys are {}", fmt::join(declared_keys, ", ")));
  }
  for (const auto& [key, child] : state_->children) child.reject_unknown_keys();
}

std::string Options::get_full_key(std::string_view key) const {
  return state_->key_prefix.empty() ? std::string(key) : fmt::format("{}.{}", state_->key_prefix, key);
}

ConfigNode Options::get_resolved_config() const {
  ConfigNode map{.kind = ConfigNode::Kind::map};
  for (const OptionSchema& schema : state_->schemas) {
    const auto child = state_->children.find(schema.key);
    const ConfigNode* value_node = state_->node.find(schema.key);
    if (child != state_->children.end()) {
      map[schema.key] = child->second.get_resolved_config();
    } else {
      map[schema.key] = value_node != nullptr && value_node->kind != ConfigNode::Kind::null
                            ? *value_node
                            : schema.default_value;
    }
  }
  return map;
}

const std::vector<OptionSchema>& Options::get_schemas() const { return state_->schemas; }

std::optional<std::string> find_closest_match(std::string_view word,
                                              const std::vector<std::string>& candidates) {
  std::optional<std::string> closest_match;
  size_t distance_limit = std::max<size_t>(2, word.size() / 3) + 1;
  for (const std::string& candidate : candidates) {
    const bool is_substring = word.size() >= 4 && candidate.find(word) != std::string::npos;
    const size_t distance =
        std::min(compute_case_insensitive_distance(word, candidate), is_substring ? 2 : distance_limit);
    if (distance < distance_limit && distance < std::max(word.size(), candidate.size())) {
      closest_match = candidate;
      distance_limit = distance;
    }
  }
  return closest_match;
}

std::string format_location(const ConfigNode& node) {
  return node.location.empty() ? "" : node.location + ": ";
}

}  // namespace headrace
