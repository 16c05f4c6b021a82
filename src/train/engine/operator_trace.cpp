#include "train/engine/operator_trace.hpp"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

#include <set>

#include "core/hash.hpp"
#include "distributed/torch_pch.hpp"

namespace headrace {
namespace {

class OperatorTracer {
 public:
  void record_call(const c10::OperatorHandle& op, at::ArrayRef<c10::IValue> arguments) {
    Call call{.is_pointwise = op.hasTag(at::Tag::pointwise), .hasher = hasher_};
    call.hasher.add(as_bytes(op.schema().name()));
    record_arguments(arguments, call);
    if (!call.has_device_tensor) return;
    hasher_ = call.hasher;
    if (host_operator_name_.empty() && accesses_host(op, call)) host_operator_name_ = op.schema().name();
  }

  OperatorTrace get_trace() const {
    OperatorTrace trace{hasher_.value(), host_operator_name_};
    for (const auto& weak_storage : storages_) {
      if (auto storage = weak_storage.lock()) trace.persistent_storages.emplace_back(std::move(storage));
    }
    return trace;
  }

 private:
  struct Call {
    bool is_pointwise;
    Hasher hasher;
    bool has_host_tensor = false;
    bool has_device_tensor = false;
  };

  void record_arguments(at::ArrayRef<c10::IValue> arguments, Call& call) {
    for (const c10::IValue& argument : arguments) {
      if (argument.isList()) record_arguments(argument.toListRef(), call);
      if (argument.isInt() || argument.isDouble() || argument.isBool())
        call.hasher.add(c10::IValue::hash(argument));
      if (argument.isTensor() && argument.toTensor().has_storage()) record_tensor(argument.toTensor(), call);
    }
  }

  void record_tensor(const at::Tensor& tensor, Call& call) {
    for (const int64_t extent : tensor.sizes()) call.hasher.add(extent);
    (tensor.is_cuda() ? call.has_device_tensor : call.has_host_tensor) = true;
    if (tensor.is_cuda()) {
      call.hasher.add(tensor.storage_offset());
      storages_.insert(tensor.storage().getWeakStorageImpl());
    } else if (tensor.is_cpu() && tensor.dim() == 0 && call.is_pointwise) {
      // The kernel receives this operand by value.
      call.hasher.add(ByteSpan(static_cast<const uint8_t*>(tensor.const_data_ptr()), tensor.nbytes()));
    }
  }

  static bool accesses_host(const c10::OperatorHandle& op, const Call& call) {
    const std::string& name = op.schema().name();
    if (name == "aten::copy_") return call.has_host_tensor;
    // If the output shape of these operators does depend on the data, they call another tagged operator.
    if (name == "aten::index" || name == "aten::one_hot" || name == "aten::repeat_interleave") return false;
    return op.hasTag(at::Tag::data_dependent_output) || op.hasTag(at::Tag::dynamic_output_shape);
  }

  Hasher hasher_;
  std::string host_operator_name_;
  std::set<c10::weak_intrusive_ptr<c10::StorageImpl>> storages_;
};

thread_local OperatorTracer* active_tracer = nullptr;

std::unique_ptr<at::ObserverContext> on_operator_call(const at::RecordFunction& record) {
  // A thread that LibTorch starts inherits the callback, but not the tracer.
  if (const auto name = record.operator_name(); active_tracer != nullptr && name) {
    if (const auto op = c10::Dispatcher::singleton().findSchema(*name))
      active_tracer->record_call(*op,
                                 at::ArrayRef<c10::IValue>(record.inputs().data(), record.inputs().size()));
  }
  return nullptr;
}

}  // namespace

OperatorTrace trace_operators(const std::function<void()>& function) {
  OperatorTracer tracer;
  active_tracer = &tracer;
  const at::CallbackHandle handle = at::addThreadLocalCallback(
      at::RecordFunctionCallback(on_operator_call).needsInputs(true).scopes({at::RecordScope::FUNCTION}));
  const auto callback_guard = c10::make_scope_exit([&] {
    at::removeCallback(handle);
    active_tracer = nullptr;
  });
  function();
  return tracer.get_trace();
}

}  // namespace headrace
