#pragma once

#include "train/engine/device_context.hpp"

namespace headrace {

/// The arguments of `PythonBridge::load_objective`. All but `task_context` outlive its result.
struct ObjectiveContext {
  const EngineConfig& config;
  const RunInfo& run_info;
  DeviceContext& device_context;
  const TaskContext& task_context;
};

}  // namespace headrace
