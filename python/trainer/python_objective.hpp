#pragma once

#include "nn/custom/module_runtime.hpp"
#include "python_call.hpp"
#include "tasks/common/custom_objective.hpp"
#include "train/engine/objective_context.hpp"

namespace headrace::python {

/// Runs a `headrace._objective.runner.ObjectiveRunner`.
class PythonObjective : public CustomObjective {
 public:
  void start_training() override;
  void finish_step() override;
  std::string save_state() override;
  void load_state(const std::string& state) override;
  std::optional<MetricDirection> find_metric_direction(const std::string& logged_name) override;

 protected:
  /// Collective. Creates the runner with the class `class_name` of `headrace._objective`.
  PythonObjective(const ObjectiveContext& context, const std::optional<CodeReference>& code,
                  const char* class_name);

  /// Returns the runner's attribute `name`, and needs the GIL.
  nb::object get_method(const char* name) const { return runner_->attr(name); }
  /// Converts the runner's named scalars, of which "loss" is the first, and weights them by this rank's
  /// fraction of the global batch. Needs the GIL.
  static Loss make_loss(nb::handle terms, const Inputs& inputs);

  const RunInfo& run_info_;
  DeviceContext& device_context_;
  SharedObject runner_;
  ModuleTensors tensors_;
};

std::shared_ptr<CustomObjective> load_python_task(const ObjectiveContext& context);
/// Implements `PythonBridge::load_objective`.
std::shared_ptr<CustomObjective> load_python_objective(const ObjectiveContext& context);

}  // namespace headrace::python
