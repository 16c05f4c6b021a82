// This file implements LibTorch's operators on the simulated device.

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <set>

#include "distributed/torch_pch.hpp"
#include "simulated/graph.hpp"

namespace headrace::simulated {
namespace {

bool is_pinned(const at::Tensor& tensor) { return tensor.storage().allocator() == &get_pinned_allocator(); }

/// Enforces CUDA's rules for deterministic mode and for host operands, and reports host synchronizations.
void check_cuda_semantics(const c10::OperatorHandle& op, const IValueList& arguments) {
  const std::string& name = op.schema().name();
  const std::vector<at::Tensor> tensors = collect_tensors(arguments);
  const bool is_nondeterministic =
      name.ends_with("_backward") && name.find("nearest") == std::string::npos &&
      (name.find("upsample") != std::string::npos || name.find("adaptive") != std::string::npos);
  if (is_nondeterministic) at::globalContext().alertNotDeterministic(name);
  if (name == "aten::copy_") {
    const auto host_tensor = std::ranges::find_if(tensors, &at::Tensor::is_cpu);
    if (host_tensor != tensors.end() && host_tensor->numel() > 0 &&
        !(arguments[2].toBool() && is_pinned(*host_tensor)))
      report_synchronization(host_tensor == tensors.begin() ? "a copy to the host" : "a copy from the host");
  } else if (std::set<std::string>{"aten::index", "aten::index_put_", "aten::_index_put_impl_"}.contains(
                 name)) {
    TORCH_CHECK(tensors[0].is_cuda(), name, " has indices on the GPU, for a tensor on the host");
    for (const at::Tensor& indices : collect_tensors(arguments[1])) {
      if (indices.is_cpu() || indices.scalar_type() == at::kBool) report_synchronization(name);
    }
  } else {
    for (const at::Tensor& tensor : tensors) {
      const bool is_scalar = tensor.unsafeGetTensorImpl()->is_wrapped_number() ||
                             (tensor.dim() == 0 && op.hasTag(at::Tag::pointwise));
      TORCH_CHECK(tensor.is_cuda() || is_scalar, name, " has an operand ", tensor.sizes(),
                  " on the host, and others on the GPU");
    }
    if (op.hasTag(at::Tag::data_dependent_output) || op.hasTag(at::Tag::dynamic_output_shape))
      report_synchronization(name);
  }
}

void run_operator(const c10::OperatorHandle& op, IValueList* stack) {
  const auto argument_count = static_cast<ptrdiff_t>(op.schema().arguments().size());
  for (c10::IValue& value : std::span(stack->end() - argument_count, argument_count)) {
    if (value.isDevice()) value = at::Device(at::kCPU);
  }
  const IValueList arguments(stack->end() - argument_count, stack->end());
  check_cuda_semantics(op, arguments);
  std::vector<at::Tensor> operands = collect_tensors(arguments);
  if (Graph::capturing() != nullptr) Graph::capturing()->track_tensors(operands);

  std::erase_if(operands, std::mem_fn(&at::Tensor::is_cpu));
  std::vector<at::Tensor> results;
  {
    const c10::impl::ExcludeDispatchKeyGuard no_autograd_guard(
        c10::autograd_dispatch_keyset_with_ADInplaceOrView);
    for (const at::Tensor& tensor : operands) relocate_tensor(tensor, at::kCPU);
    const auto restore_guard = c10::make_scope_exit([&] {
      for (const at::Tensor& tensor : operands) relocate_tensor(tensor, current_device);
    });
    op.callBoxed(stack);
    results = collect_tensors(torch::jit::last(*stack, op.schema().returns().size()));
    // Simulate uninitialized memory. Integers must remain valid labels, because graph capture runs on them.
    if (op.schema().name().starts_with("aten::empty"))
      results[0].fill_(results[0].is_floating_point() ? 0.7 : 0);
  }
  if (op.schema().name() != "aten::copy_") {
    for (const at::Tensor& tensor : results) relocate_tensor(tensor, current_device);
  }
  if (Graph::capturing() != nullptr) Graph::capturing()->record_operator(op, arguments, results);
}

using OptionalBias = const std::optional<at::Tensor>&;

at::Tensor add_bias(const at::Tensor& gates, OptionalBias bias) {
  return bias && bias->defined() ? gates + *bias : gates;
}

/// Without cuDNN, LibTorch's LSTM calls this fused cell, which has no CPU kernel.
std::tuple<at::Tensor, at::Tensor, at::Tensor> compute_lstm_cell(const at::Tensor& input_gates,
                                                                 const at::Tensor& hidden_gates,
                                                                 const at::Tensor& cell,
                                                                 OptionalBias input_bias,
                                                                 OptionalBias hidden_bias) {
  const auto gates = (add_bias(input_gates, input_bias) + add_bias(hidden_gates, hidden_bias)).chunk(4, 1);
  const at::Tensor next_cell = gates[1].sigmoid() * cell + gates[0].sigmoid() * gates[2].tanh();
  return {gates[3].sigmoid() * next_cell.tanh(), next_cell, {}};
}

}  // namespace

void register_operators() {
  // Only the CPU path works around oneDNN's bug in narrow strided convolutions.
  at::globalContext().setUserEnabledMkldnn(false);
  // The library is never destroyed, since tensors may outlive any static object.
  static auto* library = new torch::Library(torch::Library::IMPL, "aten", {}, __FILE__, __LINE__);
  // These operators select their device's kernel without the dispatcher.
  const std::set<std::string> undispatched_operators{"aten::copy_", "aten::convolution",
                                                     "aten::convolution_backward"};
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (!op || !name.name.starts_with("aten::") || op->hasKernelForDispatchKey(c10::DispatchKey::CUDA))
      continue;
    if (op->hasKernelForDispatchKey(c10::DispatchKey::CPU) || undispatched_operators.contains(name.name)) {
      library->impl(c10::toString(name).c_str(),
                    torch::dispatch(at::kCUDA, torch::CppFunction::makeFromBoxedFunction<run_operator>()));
    }
  }
  library->impl("record_stream",
                torch::dispatch(at::kCUDA, [](at::Tensor& /*tensor*/, at::Stream /*stream*/) {}));
  library->impl("_thnn_fused_lstm_cell", torch::dispatch(c10::DispatchKey::AutogradCUDA, compute_lstm_cell));
}

}  // namespace headrace::simulated
