#pragma once

#include "core/config_node.hpp"
#include "tasks/metrics.hpp"
#include "train/logging/run_directory.hpp"

namespace headrace {

/// An option whose value is not the same in all runs.
struct DifferingOption {
  std::string key;
  std::vector<std::string> values;  ///< One per run. It is empty if the run lacks the option.
};

/// Compares the runs' recipe.yaml files. The options of components with different names are not compared.
std::vector<DifferingOption> find_differing_options(const std::vector<RunSummary>& runs);

/// Returns a run's best metric, as in "val/top1 91.30% at epoch 12", or "-".
std::string format_best_metric(const RunStatus& status);

/// Returns a page with the runs' states, differing options and curves. Throws InputError.
std::string render_comparison(const std::vector<RunSummary>& runs);

}  // namespace headrace
