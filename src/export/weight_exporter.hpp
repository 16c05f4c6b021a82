#pragma once

#include <vector>

#include "nn/backbones/state_dict_mapping.hpp"
#include "serialization/safetensors.hpp"
#include "train/engine/model_replica.hpp"

namespace headrace {

/// Returns the backbone and classifier of the evaluated model in float32, with the tensor names of `naming`.
/// For a custom module, it returns that module's `state_dict`. Throws InputError if the task has no backbone.
std::vector<NamedTensor> export_state_dict(ModelReplica& model, WeightNaming naming);

}  // namespace headrace
