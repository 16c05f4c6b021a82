#pragma once

#include "train/config/engine_config.hpp"
#include "train/engine/run_info.hpp"

namespace headrace {

class CustomModule;
class DeviceContext;

/// Returns the recipe's custom model or backbone, if it has one. For a model on Hugging Face, the arguments
/// also describe the data and the outputs that the task needs.
std::optional<CodeReference> get_network_code(const EngineConfig& config, const RunInfo& run_info);

/// Collective. Loads the recipe's custom model or backbone, or returns null if it has none.
std::shared_ptr<CustomModule> load_custom_module(const EngineConfig& config, const RunInfo& run_info,
                                                 DeviceContext& device_context);

}  // namespace headrace
