#include "train/config/config_json.hpp"

#include <cmath>

#include "train/logging/metrics_json.hpp"

namespace headrace {

using nlohmann::ordered_json;

ordered_json convert_to_json(const ConfigNode& node) {
  if (node.kind == ConfigNode::Kind::null) return nullptr;
  if (node.kind == ConfigNode::Kind::list) {
    ordered_json array = ordered_json::array();
    for (const ConfigNode& item : node.items) array.push_back(convert_to_json(item));
    return array;
  }
  if (node.kind == ConfigNode::Kind::map) {
    ordered_json object = ordered_json::object();
    for (const std::string& key : node.keys) object[key] = convert_to_json(*node.find(key));
    return object;
  }
  char* end = nullptr;
  const double number = std::strtod(node.text.c_str(), &end);
  if (!node.text.empty() && *end == '\0' && std::isfinite(number)) return make_json_number(number);
  if (node.text == "true" || node.text == "false") return node.text == "true";
  return node.text;
}

}  // namespace headrace
