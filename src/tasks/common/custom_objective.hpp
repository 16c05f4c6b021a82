#pragma once

#include "tasks/metrics.hpp"

namespace headrace {

/// The trainer's interface to a user's task, or to a user's loss and metrics. The methods throw Error with
/// the traceback of that code.
class CustomObjective {
 public:
  virtual ~CustomObjective() = default;

  /// Runs once in a new run, after the initial weights are loaded.
  virtual void start_training() = 0;
  /// Runs after each backward pass.
  virtual void finish_step() = 0;

  /// Returns the state that is not a parameter or a buffer. It is identical on all ranks.
  virtual std::string save_state() = 0;
  /// Restores the result of `save_state`. It may modify the model's tensors, so load those afterwards.
  virtual void load_state(const std::string& state) = 0;

  /// Returns the direction of a logged metric, such as "val/f1", or nullopt if a built-in task computes it.
  /// Throws InputError if the direction is unknown.
  virtual std::optional<MetricDirection> find_metric_direction(const std::string& logged_name) = 0;
};

}  // namespace headrace
