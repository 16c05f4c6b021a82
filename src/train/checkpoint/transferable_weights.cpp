#include "train/checkpoint/transferable_weights.hpp"

#include "core/error.hpp"
#include "distributed/torch_pch.hpp"
#include "nn/custom/custom_module.hpp"

namespace headrace {

TransferableWeights::TransferableWeights(const Task& task) : module_names(task.get_transferable_modules()) {
  const auto children = task.named_children();
  const auto* child = children.find(children.contains(module_names.custom_model) ? module_names.custom_model
                                                                                 : module_names.backbone);
  if (child != nullptr) {
    custom_module = dynamic_cast<const ModuleInstance*>(child->get());
    backbone = dynamic_cast<const Backbone*>(child->get());
  }
  if (custom_module == nullptr && backbone == nullptr)
    fail_input("this task has no module named {}; register it under that name", module_names.backbone);
  tensors = custom_module != nullptr ? custom_module->get_module_tensors().state_dict()
                                     : get_named_tensors(*backbone);
  if (const auto* classifier = children.find(module_names.classifier))
    classifier_tensors = get_named_tensors(**classifier);
}

StateDictMapping TransferableWeights::get_state_dict_mapping(WeightNaming naming) const {
  return custom_module != nullptr ? StateDictMapping() : backbone->get_state_dict_mapping(naming);
}

bool TransferableWeights::is_ignorable(const std::string& name, const StateDictMapping& mapping) const {
  if (custom_module == nullptr)
    return name.starts_with(mapping.classifier_name + ".") || name.ends_with("mask_token");
  const std::string module_prefix = name.substr(0, name.find('.') + 1);
  return name.starts_with("head.fc.") || std::ranges::none_of(tensors, [&](const auto& entry) {
           return entry.first.starts_with(module_prefix);
         });
}

}  // namespace headrace
