#include "train/config/code_reference.hpp"

#include <cctype>

#include "core/error.hpp"
#include "core/file_io.hpp"
#include "distributed/process_group.hpp"
#include "train/checkpoint/hf_hub.hpp"
#include "train/config/config_json.hpp"

namespace headrace {
namespace {

bool is_factory_argument(std::string_view key) { return key != "name" && !is_weights_option(key); }

}  // namespace

std::optional<CodeReference> CodeReference::parse_node(const ConfigNode& node, std::string_view key) {
  if (node.kind == ConfigNode::Kind::null) return {};
  CodeReference reference{Options(node, std::string(key)).get_required<std::string>("name", "")};
  nlohmann::ordered_json arguments = nlohmann::ordered_json::object();
  for (size_t i = 0; i < node.keys.size(); ++i) {
    if (!is_factory_argument(node.keys[i])) continue;
    if (!reference.is_factory()) {
      fail_input("{}{}.{} is set, but {} is a file, which takes no options; remove it",
                 format_location(node.items[i]), key, node.keys[i], reference.name);
    }
    arguments[node.keys[i]] = convert_to_json(node.items[i]);
  }
  reference.arguments_json = dump_json(arguments);
  return reference;
}

bool CodeReference::is_factory() const { return is_factory_name(name); }

bool CodeReference::is_hub_model() const { return name.starts_with(hub_scheme); }

std::string CodeReference::format_call() const {
  // A run that starts from another one may change this number.
  nlohmann::ordered_json arguments = nlohmann::ordered_json::parse(arguments_json);
  if (is_hub_model()) arguments.erase("drop_path_rate");
  return name + dump_json(arguments);
}

std::string CodeReference::read_contents() const { return is_factory() ? "" : read_file(name); }

std::string CodeReference::broadcast_contents(const ProcessGroup& group) const {
  return group.broadcast(group.rank() == 0 ? read_contents() : "");
}

bool is_factory_name(std::string_view name) {
  if (name.starts_with(hub_scheme)) return true;
  const auto is_name_character = [](uint8_t character) {
    return std::isalnum(character) != 0 || character == '_' || character == '.' || character == ':';
  };
  std::error_code error;
  return std::ranges::count(name, ':') == 1 && std::ranges::all_of(name, is_name_character) &&
         !std::filesystem::exists(name, error);
}

std::optional<CodeReference> parse_component_code(Options& recipe, std::string_view key, Options section) {
  const ConfigNode node = recipe.get_raw(key, "");
  if (!is_code_name(Options(node).get_raw("name", "").text)) return {};
  section.get_required<std::string>("name", "a module file, or package.module:factory");
  for (const std::string& argument_name : node.keys) {
    if (is_factory_argument(argument_name)) section.get_raw(argument_name, "an argument of the factory");
  }
  return CodeReference::parse_node(node, key);
}

}  // namespace headrace
