#pragma once

#include "serialization/state_dict.hpp"
#include "tasks/task.hpp"

namespace headrace {

class ModuleInstance;

/// The live tensors of a task's `TransferableModules`, which weight files are loaded into and exported from.
/// The task must outlive this object.
struct TransferableWeights {
  /// Throws InputError if the task has neither a backbone nor a custom model.
  explicit TransferableWeights(const Task& task);

  /// Returns the mapping to the tensor names and shapes of `naming`, which is the identity for a custom
  /// module.
  StateDictMapping get_state_dict_mapping(WeightNaming naming) const;
  /// Returns whether a file may contain the tensor `name` although `tensors` does not. That is true for a
  /// classifier, and for a top-level module that a custom module omits entirely.
  bool is_ignorable(const std::string& name, const StateDictMapping& mapping) const;

  TransferableModules module_names;
  const ModuleInstance* custom_module = nullptr;  ///< Null for a built-in backbone.
  const Backbone* backbone = nullptr;             ///< Null for a custom model.
  TensorMap tensors;                              ///< The tensors of the backbone or the custom model.
  TensorMap classifier_tensors;                   ///< Empty if the task has no classifier.
};

}  // namespace headrace
