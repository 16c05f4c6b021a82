#include "simulated/graph.hpp"

#include <c10/util/ScopeExit.h>

#include <iostream>

#include "distributed/torch_pch.hpp"

namespace headrace::simulated {
namespace {

/// A graph captures a host scalar by value, and a tensor by address.
c10::IValue capture_value(const c10::IValue& value) {
  if (value.isList()) {
    c10::impl::GenericList list(value.toList().elementType());
    for (const c10::IValue& item : value.toListRef()) list.push_back(capture_value(item));
    return list;
  }
  if (!value.isTensor() || !value.toTensor().defined()) return value;
  const at::Tensor& tensor = value.toTensor();
  return tensor.is_cpu() && tensor.dim() == 0 ? tensor : make_host_alias(tensor);
}

}  // namespace

Graph::Graph(const std::function<void()>& function) {
  capturing_ = this;
  const auto capture_guard = c10::make_scope_exit([] { capturing_ = nullptr; });
  function();
  for (const auto& [key, external_storage] : external_storages_) {
    if (!external_storage.storage.expired())
      std::ranges::copy(external_storage.saved_contents, external_storage.memory.begin());
  }
}

void Graph::launch(std::function<void()> function) {
  capturing_ != nullptr ? capturing_->operations_.push_back(std::move(function)) : function();
}

void Graph::track_tensors(const std::vector<at::Tensor>& tensors) {
  for (const at::Tensor& tensor : tensors) {
    const at::Storage& storage = tensor.storage();
    c10::StorageImpl* key = storage.unsafeGetStorageImpl();
    if ((tensor.is_cpu() && tensor.dim() == 0) || owned_storages_.contains(key) ||
        external_storages_.contains(key))
      continue;
    const std::span memory(static_cast<uint8_t*>(with_device_bit(storage.data_ptr().get(), false)),
                           storage.nbytes());
    external_storages_.emplace(
        key, ExternalStorage{storage.getWeakStorageImpl(), memory, {memory.begin(), memory.end()}});
  }
}

void Graph::record_operator(const c10::OperatorHandle& op, const IValueList& arguments,
                            const std::vector<at::Tensor>& results) {
  IValueList captured_arguments;
  std::ranges::transform(arguments, std::back_inserter(captured_arguments), capture_value);
  std::vector<at::Tensor> destinations;
  for (const at::Tensor& result : results) {
    c10::StorageImpl* key = result.storage().unsafeGetStorageImpl();
    if (!external_storages_.contains(key)) owned_storages_.emplace(key, result.storage());
    destinations.push_back(make_host_alias(result));
  }
  operations_.emplace_back([op, captured_arguments, destinations] {
    IValueList stack = captured_arguments;
    op.callBoxed(stack);
    const std::vector<at::Tensor> outputs = collect_tensors(stack);
    for (size_t index = 0; index < destinations.size(); ++index) {
      if (outputs[index].data_ptr() != destinations[index].data_ptr())
        destinations[index].copy_(outputs[index]);
    }
  });
}

void Graph::replay() const {
  std::cerr << "replays a graph\n";
  for (const auto& [key, external_storage] : external_storages_)
    TORCH_CHECK(!external_storage.storage.expired(), "a graph uses ", external_storage.memory.size(),
                " bytes that have been freed");
  for (const auto& operation : operations_) operation();
}

}  // namespace headrace::simulated
