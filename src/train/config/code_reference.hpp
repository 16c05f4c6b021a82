#pragma once

#include <optional>
#include <string>

#include "core/options.hpp"
#include "serialization/code_file.hpp"

namespace headrace {

class ProcessGroup;

/// A recipe's reference to a user's code: a file from `headrace.save_module`, or `package.module:factory`. A
/// model on Hugging Face, `hf-hub:OWNER/NAME`, counts as a factory.
struct CodeReference {
  /// Parses a name, or a map of `name` and the factory's keyword arguments. Returns nullopt for a null node.
  /// Throws InputError, naming `key`.
  static std::optional<CodeReference> parse_node(const ConfigNode& node, std::string_view key);

  bool is_factory() const;
  bool is_hub_model() const;
  /// Returns the text that identifies a factory call for the trust check.
  std::string format_call() const;
  /// Returns the file's contents, or an empty string for a factory. Throws InputError.
  std::string read_contents() const;
  /// Collective. Returns rank 0's `read_contents`, so that all ranks start with the same weights.
  std::string broadcast_contents(const ProcessGroup& group) const;

  std::string name;
  std::string arguments_json = "{}";
};

/// Returns whether `key` is one of the options of `backbone` that do not describe its architecture.
inline bool is_weights_option(std::string_view key) {
  return key == "weights" || key == "weights_prefix" || key == "freeze";
}

/// Returns whether `name` has the form `package.module:factory` or `hf-hub:OWNER/NAME`, and is not an
/// existing path.
bool is_factory_name(std::string_view name);
/// Returns whether a component's name refers to code. No built-in name contains a dot, a slash or a colon.
inline bool is_code_name(std::string_view name) {
  return name.find_first_of("./:") != std::string_view::npos;
}

/// Returns the code that the recipe's section `key` names instead of a built-in component, and marks its
/// arguments as read.
std::optional<CodeReference> parse_component_code(Options& recipe, std::string_view key, Options section);

}  // namespace headrace
