#pragma once

#include <string>
#include <vector>

#include "core/config_node.hpp"
#include "tasks/metrics.hpp"
#include "train/logging/run_directory.hpp"
#include "train/report/evaluation_report.hpp"

namespace headrace {

struct ReportData {
  std::string title;
  RunStatus status;
  ConfigNode recipe;
  ConfigNode environment_info;
  std::vector<std::string> class_names;
  MetricSpecs metric_specs;
  Metrics initial_metrics;
  std::vector<Metrics> epoch_metrics;  ///< The lines of metrics.jsonl.
  std::vector<Metrics> step_metrics;   ///< The downsampled lines of steps.jsonl.
  EvaluationReport evaluation;
};

/// Returns a self-contained HTML page, with no scripts and no links to other files.
std::string render_report(const ReportData& report);

}  // namespace headrace
