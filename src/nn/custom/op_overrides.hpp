#pragma once

// This header declares the implementations that replace some of LibTorch's operators in a ForwardScope.

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/stack.h>

#include "nn/custom/forward_context.hpp"
#include "nn/layers/functional.hpp"

namespace headrace {

using IValueStack = torch::jit::Stack;

/// The operator that a handler replaces.
struct OpOverride {
  const c10::OperatorHandle& handle;

  IValueStack run_original(IValueStack arguments) const {
    handle.callBoxed(arguments);
    return arguments;
  }
};

/// Maps an operator's arguments to its results. The operators that it calls are not overridden.
using OpHandler = IValueStack (*)(ForwardContext& forward_context, const OpOverride& op,
                                  IValueStack arguments);

/// Overrides aten::batch_norm.
IValueStack run_batch_norm(ForwardContext& forward_context, const OpOverride& op, IValueStack arguments);
/// Overrides the in-place operator of `Function`, whose gradient a preceding batch norm can compute.
template <Activation Function>
IValueStack run_activation(ForwardContext& /*forward_context*/, const OpOverride& op, IValueStack arguments) {
  const at::Tensor& tensor = arguments[0].toTensor();
  const bool is_fused = at::GradMode::is_enabled() && fuse_activation_gradient(tensor, Function);
  if (Function == Activation::silu && is_fused && tensor.is_cpu()) {
    apply_silu_in_place(tensor);
    return arguments;
  }
  const at::AutoGradMode grad_mode_guard(at::GradMode::is_enabled() && !is_fused);
  return op.run_original(std::move(arguments));
}
/// Overrides aten::conv2d.
IValueStack run_convolution(ForwardContext& forward_context, const OpOverride& op, IValueStack arguments);
/// Returns the names of the operators that `run_random_op` implements with KeyedRng.
std::vector<std::string> list_random_operators();
IValueStack run_random_op(ForwardContext& forward_context, const OpOverride& op, IValueStack arguments);
/// Overrides the operators that convert a tensor to a scalar. During tracing, it reports a scalar that
/// depends on the values of the module's inputs to the active ScalarExtractionRecorder.
IValueStack run_scalar_extraction(ForwardContext& forward_context, const OpOverride& op,
                                  IValueStack arguments);

}  // namespace headrace
