#include "serialization/state_dict.hpp"

#include <fmt/ranges.h>

#include <map>

#include "core/error.hpp"
#include "distributed/torch_pch.hpp"

namespace headrace {
namespace {

constexpr std::array<std::pair<std::string_view, at::ScalarType>, 10> dtype_names{{{"F16", at::kHalf},
                                                                                   {"BF16", at::kBFloat16},
                                                                                   {"F32", at::kFloat},
                                                                                   {"F64", at::kDouble},
                                                                                   {"I8", at::kChar},
                                                                                   {"I16", at::kShort},
                                                                                   {"I32", at::kInt},
                                                                                   {"I64", at::kLong},
                                                                                   {"U8", at::kByte},
                                                                                   {"BOOL", at::kBool}}};

std::string get_dtype_name(const at::Tensor& tensor) {
  for (const auto& [name, type] : dtype_names) {
    if (type == tensor.scalar_type()) return std::string(name);
  }
  fail_input("the model has a tensor of type {}, which a checkpoint cannot store", tensor.toString());
}

}  // namespace

std::optional<at::ScalarType> parse_dtype(std::string_view dtype) {
  for (const auto& [name, type] : dtype_names) {
    if (name == dtype) return type;
  }
  return {};
}

at::Tensor copy_to_tensor(ByteSpan bytes, at::ScalarType dtype) {
  at::Tensor tensor = at::empty({static_cast<int64_t>(bytes.size() / at::elementSize(dtype))}, dtype);
  std::copy_n(bytes.begin(), tensor.nbytes(), static_cast<uint8_t*>(tensor.data_ptr()));
  return tensor;
}

std::vector<NamedTensor> save_tensors(const TensorMap& state_dict) {
  std::vector<NamedTensor> saved_tensors;
  saved_tensors.reserve(state_dict.size());
  for (const auto& [name, tensor] : state_dict) {
    const auto host_copy =
        std::make_shared<at::Tensor>(at::empty(tensor.sizes(), tensor.dtype()).copy_(tensor.detach()));
    const ByteSpan bytes(static_cast<const uint8_t*>(host_copy->data_ptr()), host_copy->nbytes());
    saved_tensors.push_back({name, get_dtype_name(tensor), tensor.sizes().vec(), bytes, host_copy});
  }
  return saved_tensors;
}

void load_tensors(const TensorMap& state_dict, const std::vector<NamedTensor>& saved_tensors) {
  std::map<std::string_view, const NamedTensor*> tensors_by_name;
  for (const NamedTensor& tensor : saved_tensors) tensors_by_name[tensor.name] = &tensor;
  constexpr const char* hint = "use the recipe that it was trained with";
  for (const auto& [name, tensor] : state_dict) {
    const NamedTensor* saved_tensor = tensors_by_name[name];
    if (saved_tensor == nullptr) fail_input("the checkpoint has no tensor {}; {}", name, hint);
    if (saved_tensor->dtype != get_dtype_name(tensor) || saved_tensor->shape != tensor.sizes().vec() ||
        saved_tensor->bytes.size() != tensor.nbytes()) {
      fail_input("the checkpoint's {} is {} {}, but the model's is {} {}; {}", name, saved_tensor->dtype,
                 saved_tensor->shape, get_dtype_name(tensor), tensor.sizes().vec(), hint);
    }
  }
  for (const auto& [name, tensor] : state_dict)
    tensor.detach().copy_(
        copy_to_tensor(tensors_by_name[name]->bytes, tensor.scalar_type()).view(tensor.sizes()));
}

}  // namespace headrace
