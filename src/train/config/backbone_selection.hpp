#pragma once

#include "core/config_node.hpp"

namespace headrace {

/// Unless the user has named a backbone, sets `backbone.name` to the architecture of `backbone.weights`. A
/// model on Hugging Face also replaces the backbone of a built-in recipe. Throws InputError.
void select_backbone_from_weights(ConfigNode& recipe);

}  // namespace headrace
