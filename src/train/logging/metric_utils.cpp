#include "train/logging/metric_utils.hpp"

#include <algorithm>
#include <utility>

namespace headrace {

std::optional<double> find_metric(const Metrics& metrics, std::string_view name) {
  const auto it = std::ranges::find(metrics, name, &Metrics::value_type::first);
  return it == metrics.end() ? std::nullopt : std::optional(it->second);
}

void append_metrics(Metrics& metrics, const Metrics& new_metrics, std::string_view prefix) {
  for (const auto& [name, value] : new_metrics) metrics.emplace_back(std::string(prefix) + name, value);
}

void RunningMeans::add_weighted(const Metrics& means, double added_weight) {
  weight += added_weight;
  for (const auto& [name, mean] : means) {
    auto it = std::ranges::find(sums, name, &Metrics::value_type::first);
    if (it == sums.end()) it = sums.insert(it, {name, 0});
    it->second += mean * added_weight;
  }
}

Metrics RunningMeans::compute_and_reset() {
  for (auto& entry : sums) entry.second /= weight;
  return std::exchange(*this, {}).sums;
}

}  // namespace headrace
