#include "nn/custom/forward_scope.hpp"

#include <torch/library.h>

#include "distributed/torch_pch.hpp"
#include "nn/custom/op_overrides.hpp"
#include "nn/kernels/tensor_utils.hpp"

namespace headrace {
namespace {

// LibTorch reserves this key for other libraries. It precedes autocast, tracing and autograd, so an override
// receives a composite operator, such as batch_norm, before it is decomposed.
constexpr c10::DispatchKey override_key = c10::DispatchKey::DeferredInit;

thread_local ForwardContext* current_context = nullptr;
thread_local bool are_handlers_suspended = false;

template <OpHandler Handler>
void call_handler(const c10::OperatorHandle& handle, IValueStack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard key_guard(override_key);
  // A thread that LibTorch starts inherits the key, but not the context.
  if (current_context == nullptr || are_handlers_suspended) return handle.callBoxed(stack);
  std::ranges::move(
      Handler(*current_context, {handle}, torch::jit::pop(*stack, handle.schema().arguments().size())),
      std::back_inserter(*stack));
}

// Feature maps are channels-last here, so many views that are valid in the user's code need a copy.
at::Tensor view_or_copy(const at::Tensor& tensor, c10::SymIntArrayRef sizes) {
  const c10::impl::ExcludeDispatchKeyGuard key_guard(override_key);
  // The tracer finds the origin of the sizes under the name of view's argument.
  return tensor.is_contiguous() || is_tracing() ? tensor.contiguous().view_symint(sizes)
                                                : tensor.reshape_symint(sizes);
}

IValueStack run_unmodified(ForwardContext& /*forward_context*/, const OpOverride& op, IValueStack arguments) {
  return op.run_original(std::move(arguments));
}

class OverrideRegistration {
 public:
  OverrideRegistration() {
    fallback_library_.fallback(torch::CppFunction::makeFallthrough());
    aten_library_.impl("view", TORCH_FN(view_or_copy));
    add_handler<run_batch_norm>({"batch_norm"});
    add_handler<run_activation<Activation::relu>>({"relu_"});
    add_handler<run_activation<Activation::hardswish>>({"hardswish_"});
    add_handler<run_activation<Activation::silu>>({"silu_"});
    add_handler<run_convolution>({"conv2d"});
    add_handler<run_random_op>(list_random_operators());
    // Python's `tolist` and `numpy` call no other operator than resolve_conj before they read the values.
    add_handler<run_scalar_extraction>({"item", "is_nonzero", "equal", "allclose", "resolve_conj"});
    // These call batch_norm or dropout on tensors that have no batch axis.
    add_handler<run_unmodified>({"instance_norm", "lstm.data", "gru.data", "rnn_tanh.data", "rnn_relu.data"});
  }

 private:
  template <OpHandler Handler>
  void add_handler(const std::vector<std::string>& operator_names) {
    for (const std::string& name : operator_names)
      aten_library_.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunction<call_handler<Handler>>());
  }

  torch::Library fallback_library_{torch::Library::IMPL, "_", override_key, __FILE__, __LINE__};
  torch::Library aten_library_{torch::Library::IMPL, "aten", override_key, __FILE__, __LINE__};
};

c10::DispatchKey register_overrides() {
  static const OverrideRegistration registration;
  return override_key;
}

}  // namespace

ForwardScope::ForwardScope(ForwardContext& forward_context)
    : outer_context_(std::exchange(current_context, &forward_context)), key_guard_(register_overrides()) {}

ForwardScope::~ForwardScope() { current_context = outer_context_; }

ForwardContext* ForwardScope::get_context() { return current_context; }

void ForwardScope::set_suspended(bool is_suspended) { are_handlers_suspended = is_suspended; }

}  // namespace headrace
