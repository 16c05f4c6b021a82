#pragma once

#include "distributed/torch_pch.hpp"
#include "serialization/safetensors.hpp"

namespace headrace {

/// An ordered list of named tensors, which share storage with the model or optimizer that they describe.
using TensorMap = std::vector<std::pair<std::string, at::Tensor>>;

inline void append_with_prefix(TensorMap& state_dict, const std::string& prefix, const TensorMap& source) {
  for (const auto& [name, tensor] : source) state_dict.emplace_back(prefix + name, tensor);
}

inline std::vector<at::Tensor> get_tensors(const TensorMap& state_dict) {
  std::vector<at::Tensor> tensors;
  tensors.reserve(state_dict.size());
  for (const auto& [name, tensor] : state_dict) tensors.push_back(tensor);
  return tensors;
}

/// Returns the parameters and buffers of `model`, detached.
inline TensorMap get_named_tensors(const torch::nn::Module& model) {
  TensorMap tensors = model.named_parameters().pairs();
  append_with_prefix(tensors, "", model.named_buffers().pairs());
  for (auto& [name, tensor] : tensors) tensor = tensor.detach();
  return tensors;
}

/// Returns the scalar type that has the safetensors name `dtype`, or nothing if it is unsupported.
std::optional<at::ScalarType> parse_dtype(std::string_view dtype);

/// Copies `bytes`, which need not be aligned, into a 1D tensor on the host.
at::Tensor copy_to_tensor(ByteSpan bytes, at::ScalarType dtype);

/// Returns row-major copies of the tensors on the host.
std::vector<NamedTensor> save_tensors(const TensorMap& state_dict);
/// Copies `saved_tensors` into the tensors of `state_dict`. Throws InputError, before it modifies any, if a
/// tensor is missing or has another dtype or shape.
void load_tensors(const TensorMap& state_dict, const std::vector<NamedTensor>& saved_tensors);

}  // namespace headrace
