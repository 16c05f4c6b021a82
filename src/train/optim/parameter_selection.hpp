#pragma once

// These functions select a task's parameters by name, for fine-tuning.

#include "tasks/task.hpp"

namespace headrace {

class CustomModule;

/// Freezes the parameters of the task's backbone or custom model that match one of the shell-style
/// `patterns`, or belong to a module that does. It also freezes the statistics of each batch norm among them.
/// `custom_module` may be null. Throws InputError if a pattern matches nothing.
void freeze_matching_parameters(Task& task, const std::vector<std::string>& patterns,
                                CustomModule* custom_module);

/// Returns the number of layers that follow each parameter of the task's backbone or custom model, by its
/// name in the task. A layer is a numbered block, such as "blocks.3" or "stages.1.blocks.2", or all that
/// precedes the first block. The head, which has the depth 0, is not in the result.
std::map<std::string, int> compute_layer_depths(const Task& task);

}  // namespace headrace
