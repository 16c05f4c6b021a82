#pragma once

// These functions read the configuration files next to the weights of a timm or transformers model. All throw
// InputError.

#include <filesystem>
#include <string>

#include "core/config_node.hpp"

namespace headrace {

/// Returns the preprocessing that the files in `directory` specify, or a null node. See preprocessing.hpp.
ConfigNode read_hub_preprocessing(const std::filesystem::path& directory);

/// Returns the JSON from which the Python package builds the architecture of the model in `directory`.
std::string read_hub_architecture(const std::filesystem::path& directory, const std::string& model_name);

}  // namespace headrace
