#pragma once

#include <nlohmann/json.hpp>

#include "core/config_node.hpp"
#include "core/json.hpp"

namespace headrace {

/// Converts a YAML tree to JSON. A scalar becomes a number or a boolean if it parses as one.
nlohmann::ordered_json convert_to_json(const ConfigNode& node);

}  // namespace headrace
