#pragma once

#include <nlohmann/json.hpp>

#include "train/data_module.hpp"

namespace headrace {

/// Returns the object {"channels": N, "value_range": {"uint8": [low, high], "uint16": ..., "float32": ...}},
/// which describes how a run converts stored samples to the input of its evaluation view.
nlohmann::ordered_json describe_pixel_format(const DataConfig& config, const DatasetMetadata& metadata);

/// Returns the evaluation view, with {name: PythonFunction} in place of each transform that is a user's code.
ConfigNode describe_evaluation_view(const DataConfig& config);

}  // namespace headrace
