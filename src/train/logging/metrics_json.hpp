#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "core/json.hpp"
#include "tasks/metrics.hpp"

namespace headrace {

/// Returns `value` as a JSON integer if it is integral, so that a count stored as a double has no ".0".
nlohmann::ordered_json make_json_number(double value);

/// Returns a JSON object with the metrics in order. `dump_json` writes a non-finite value as null.
nlohmann::ordered_json make_metrics_json(const Metrics& metrics);

/// Parses a JSON object in key order, and skips the values that are not numbers. Throws InputError, naming
/// `file_name`.
Metrics parse_metrics(std::string_view text, const std::string& file_name);

}  // namespace headrace
