#include "export/weight_exporter.hpp"

#include "distributed/torch_pch.hpp"
#include "train/checkpoint/transferable_weights.hpp"

namespace headrace {

std::vector<NamedTensor> export_state_dict(ModelReplica& model, WeightNaming naming) {
  std::vector<NamedTensor> saved_tensors;
  model.run_inference([&](const Task& task) {
    const TransferableWeights weights(task);
    const StateDictMapping mapping = weights.get_state_dict_mapping(naming);
    TensorMap state_dict;
    for (const auto& [native_name, tensor] : weights.tensors) {
      const std::string name = mapping.get_external_name(native_name);
      const at::Tensor value =
          tensor.is_floating_point() ? (tensor + mapping.get_value_offset(name)).to(at::kFloat) : tensor;
      state_dict.emplace_back(name, value.reshape(mapping.get_external_shape(name, tensor.sizes().vec())));
    }
    if (weights.custom_module == nullptr) {
      for (auto [name, tensor] : weights.classifier_tensors) {
        if (const at::Tensor& scale = weights.module_names.classifier_scale; scale.defined())
          tensor = name == "bias" ? tensor * scale + weights.module_names.classifier_shift
                                  : tensor * scale.unsqueeze(1);
        state_dict.emplace_back(mapping.classifier_name + "." + name, tensor.to(at::kFloat));
      }
    }
    saved_tensors = save_tensors(state_dict);
  });
  return saved_tensors;
}

}  // namespace headrace
