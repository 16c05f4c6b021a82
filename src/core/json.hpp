#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

namespace headrace {

/// Serializes `value` as one line of JSON, with object keys in insertion order. Invalid UTF-8, which file
/// names may contain, becomes U+FFFD and does not throw. Non-finite numbers become null.
std::string dump_json(const nlohmann::ordered_json& value);

}  // namespace headrace
