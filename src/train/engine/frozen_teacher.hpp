#pragma once

#include "tasks/task.hpp"
#include "train/config/engine_config.hpp"
#include "train/engine/run_info.hpp"

namespace headrace {

class DeviceContext;

/// Owns a model in evaluation mode, and calls its argument as `ModelReplica::run_inference` does.
using InferenceRunner = std::function<void(const std::function<void(Task&)>&)>;

/// Collective. Wraps the model of `config.teacher`, which `load_model` builds and loads. Throws InputError.
FrozenTeacher load_frozen_teacher(const EngineConfig& config, const RunInfo& run_info,
                                  DeviceContext& device_context,
                                  const std::function<InferenceRunner(const RunInfo&)>& load_model);

}  // namespace headrace
