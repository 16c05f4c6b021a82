#pragma once

#include <functional>
#include <optional>
#include <string>

#include "core/options.hpp"
#include "tasks/task_plan.hpp"

namespace headrace {

/// The recipe's `monitor`, `monitor_mode` and `early_stopping` options.
struct MonitorOptions {
  explicit MonitorOptions(Options recipe);

  Options recipe_options;
  std::optional<std::string> metric_name;
  std::string mode;
  std::optional<int64_t> patience;
  double min_delta = 0;
};

/// Tracks the metric that selects the best checkpoints and drives early stopping and the plateau schedule.
struct MetricMonitor {
  /// Returns a monitor for the recipe's metric, or else the task's, or else a loss. `initial_metrics` holds
  /// the evaluation before the first step, if any. Throws InputError for a metric that evaluation does not
  /// produce. `find_custom_direction` returns the direction of a metric that a user's code computes.
  static MetricMonitor select_metric(
      const MonitorOptions& options, const TaskPlan& task, const Metrics& initial_metrics,
      const std::function<std::optional<MetricDirection>(const std::string&)>& find_custom_direction);

  /// Records an epoch's metrics. Returns the monitored value, or nullopt if it is absent or not finite.
  std::optional<double> record_epoch(const MonitorOptions& options, int64_t epoch, const Metrics& metrics);
  bool is_better(double value, double reference) const {
    return higher_is_better ? value > reference : value < reference;
  }
  bool should_stop_early(const MonitorOptions& options) const {
    return options.patience && bad_evaluation_count >= *options.patience;
  }

  std::string metric_name;  ///< Empty until the metric is selected.
  bool higher_is_better = true;
  double best_value = 0;
  int64_t best_epoch = 0;  ///< 0 before the first value.
  /// The reference for early stopping, which is replaced by each value that improves on it by more than
  /// `min_delta`.
  double last_improved_value = 0;
  int64_t bad_evaluation_count = 0;  ///< The number of evaluations since that value.
};

}  // namespace headrace
