#include "nn/custom/module_runtime.hpp"

#include "distributed/torch_pch.hpp"
#include "nn/kernels/tensor_utils.hpp"

namespace headrace {
namespace {

using Kind = ModuleTensor::Kind;

/// Returns the submodule that owns the dotted `name`, creating it if needed, and the name's last component.
std::pair<torch::nn::Module*, std::string> find_or_create_owner(torch::nn::Module& root,
                                                                const std::string& name) {
  torch::nn::Module* owner = &root;
  size_t start = 0;
  for (size_t dot_position = 0; (dot_position = name.find('.', start)) != std::string::npos;
       start = dot_position + 1) {
    const std::string child_name = name.substr(start, dot_position - start);
    if (!owner->named_children().contains(child_name))
      owner->register_module(child_name, std::make_shared<torch::nn::Module>());
    owner = owner->named_children()[child_name].get();
  }
  return {owner, name.substr(start)};
}

void move_tensor(const at::Tensor& tensor, at::Device device, at::ScalarType real_dtype) {
  const at::ScalarType dtype = tensor.is_floating_point() ? real_dtype : tensor.scalar_type();
  if (tensor.device() != device || tensor.scalar_type() != dtype)
    tensor.set_data(tensor.detach().to(device, dtype));
}

}  // namespace

ModuleTensors::ModuleTensors(std::vector<ModuleTensor> tensors) : tensors_(std::move(tensors)) {
  for (auto& [kind, names, value] : tensors_) {
    // As a buffer, an attention mask's infinities would be mistaken for divergence.
    if (kind == Kind::buffer && !value.isfinite().all().item<bool>()) kind = Kind::constant;
    const at::ScalarType dtype =
        value.is_floating_point() ? at::promote_types(value.scalar_type(), at::kFloat) : value.scalar_type();
    value.set_data(at::empty(value.sizes(), dtype, get_channels_last_format(value)).copy_(value.detach()));
  }
}

void ModuleTensors::register_in(torch::nn::Module& root) const {
  for (const auto& [kind, names, value] : tensors_) {
    if (kind == Kind::constant) continue;
    const auto [owner, leaf_name] = find_or_create_owner(root, names.front());
    if (kind == Kind::buffer) owner->register_buffer(leaf_name, value);
    if (kind == Kind::parameter) owner->register_parameter(leaf_name, value, value.requires_grad());
  }
}

void ModuleTensors::move_constants(at::Device device, at::ScalarType real_dtype) const {
  for (const ModuleTensor& tensor : tensors_) {
    if (tensor.kind == Kind::constant) move_tensor(tensor.value, device, real_dtype);
  }
}

void ModuleTensors::move_tensors(at::Device device, at::ScalarType real_dtype) const {
  for (const ModuleTensor& tensor : tensors_) move_tensor(tensor.value, device, real_dtype);
}

std::vector<std::pair<std::string, at::Tensor>> ModuleTensors::state_dict() const {
  std::vector<std::pair<std::string, at::Tensor>> entries;
  for (const ModuleTensor& tensor : tensors_) {
    for (const std::string& name : tensor.names) entries.emplace_back(name, tensor.value.detach());
  }
  return entries;
}

}  // namespace headrace
