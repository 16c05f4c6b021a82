#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tasks/metrics.hpp"

namespace headrace {

std::optional<double> find_metric(const Metrics& metrics, std::string_view name);
/// Appends `new_metrics` to `metrics`, with `prefix` before each name.
void append_metrics(Metrics& metrics, const Metrics& new_metrics, std::string_view prefix = "");

/// Accumulates the weighted means of named values.
struct RunningMeans {
  Metrics sums;
  double weight = 0;

  void add_weighted(const Metrics& means, double added_weight);
  /// Returns the means, and resets the accumulator.
  Metrics compute_and_reset();
};

}  // namespace headrace
