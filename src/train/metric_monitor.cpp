#include "train/metric_monitor.hpp"

#include <cmath>

#include "train/logging/metric_utils.hpp"

namespace headrace {
namespace {

[[noreturn]] void reject_metric(const MonitorOptions& options, const Metrics& available_metrics) {
  std::string advice = "use train/loss";
  for (const auto& [name, value] : available_metrics) {
    if (name != "train/loss" && (name.starts_with("train/") || name.starts_with("val/")))
      advice += ", " + name;
  }
  options.recipe_options.reject_value(
      "monitor", available_metrics.empty() ? advice + ", since the run has no evaluation" : advice);
}

}  // namespace

MonitorOptions::MonitorOptions(Options recipe) : recipe_options(std::move(recipe)) {
  metric_name = recipe_options.get_optional<std::string>(
      "monitor", "the metric for best checkpoints, early stopping and plateaus; default: the task's");
  mode =
      recipe_options.get_choice("monitor_mode", "auto", {"auto", "min", "max"},
                                "whether to minimize or maximize it; auto is min for losses and error rates");
  Options early_stopping_options =
      recipe_options.with_scope(OptionScope::job)
          .get_child("early_stopping", "ends the run when the monitored metric stops improving");
  patience = early_stopping_options.get_optional<int64_t>(
      "patience", "consecutive evaluations without improvement that end the run", {1});
  min_delta = early_stopping_options.get<double>("min_delta", 0,
                                                 "the minimum change that counts as an improvement", {0});
}

MetricMonitor MetricMonitor::select_metric(
    const MonitorOptions& options, const TaskPlan& task, const Metrics& initial_metrics,
    const std::function<std::optional<MetricDirection>(const std::string&)>& find_custom_direction) {
  std::string selected_name = "train/loss";
  for (const std::string& name : {std::string("val/loss"), "val/" + task.watched_metric}) {
    if (find_metric(initial_metrics, name)) selected_name = name;
  }
  selected_name = options.metric_name.value_or(selected_name);
  if (!selected_name.starts_with("train/") && !find_metric(initial_metrics, selected_name))
    reject_metric(options, initial_metrics);
  if (options.mode != "auto")
    return {.metric_name = selected_name, .higher_is_better = options.mode == "max"};
  const MetricDirection direction =
      find_custom_direction(selected_name)
          .value_or(get_metric_spec(task.metric_specs, selected_name).direction);
  return {.metric_name = selected_name, .higher_is_better = direction == MetricDirection::maximize};
}

std::optional<double> MetricMonitor::record_epoch(const MonitorOptions& options, int64_t epoch,
                                                  const Metrics& metrics) {
  const auto value = find_metric(metrics, metric_name);
  if (!value && metric_name.starts_with("train/")) reject_metric(options, metrics);
  if (!value) return {};
  ++bad_evaluation_count;
  if (!std::isfinite(*value)) return {};
  if (best_epoch == 0 || (is_better(*value, last_improved_value) &&
                          std::abs(*value - last_improved_value) > options.min_delta)) {
    last_improved_value = *value;
    bad_evaluation_count = 0;
  }
  if (best_epoch == 0 || is_better(*value, best_value)) {
    best_value = *value;
    best_epoch = epoch;
  }
  return value;
}

}  // namespace headrace
