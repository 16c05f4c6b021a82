#include "train/logging/metrics_json.hpp"

#include <cmath>

#include "core/error.hpp"

namespace headrace {

using nlohmann::ordered_json;

ordered_json make_json_number(double value) {
  // Counts stay far below this limit, which keeps the conversion in range.
  constexpr double max_integer = 1e16;
  if (std::abs(value) < max_integer && value == std::trunc(value)) return static_cast<int64_t>(value);
  return value;
}

ordered_json make_metrics_json(const Metrics& metrics) {
  // Inserting by key searches linearly, which is quadratic in the number of per-class metrics.
  ordered_json::object_t entries;
  entries.reserve(metrics.size());
  for (const auto& [name, value] : metrics) entries.emplace_back(name, make_json_number(value));
  return entries;
}

Metrics parse_metrics(std::string_view text, const std::string& file_name) {
  // A callback keeps the key order without ordered_json's linear search for each of thousands of classes.
  using nlohmann::json;
  Metrics metrics;
  std::string key;
  const auto on_event = [&](int depth, json::parse_event_t event, const json& value) {
    if (depth == 1 && event == json::parse_event_t::key) key = value.get<std::string>();
    if (depth == 1 && value.is_number()) metrics.emplace_back(key, value.get<double>());
    return true;
  };
  if (!json::parse(text, on_event, /*allow_exceptions=*/false).is_object())
    fail_input("{} is not a JSON object; fix or remove the line", file_name);
  return metrics;
}

}  // namespace headrace
