#include "nn/layers/inference_cache.hpp"

#include <ATen/core/dispatch/Dispatcher.h>

#include "distributed/torch_pch.hpp"
#include "nn/kernels/tensor_utils.hpp"
#include "nn/layers/functional.hpp"
#include "nn/layers/winograd_conv2d.hpp"

namespace headrace {
namespace {

thread_local InferenceCache* active_cache = nullptr;

/// Calls one of the operators that LibTorch registers for its compiler. They have no C++ declaration.
at::Tensor call_operator(const char* name, const char* overload_name, torch::jit::Stack arguments) {
  c10::Dispatcher::singleton().findSchemaOrThrow(name, overload_name).callBoxed(arguments);
  return arguments.front().toTensor();
}

bool supports_packed_weights(const Conv2dOptions& options, const at::Tensor& input) {
  // oneDNN's strided kernel writes past its workspace for such a layer; see `apply_conv2d`.
  if (options.kernel_size == 1 && options.stride > 1 && options.in_channels < 16) return false;
  // LibTorch's operator fails for an output with one channel or one pixel, whose memory format is ambiguous.
  const int64_t window_size = (options.kernel_size - 1) * options.dilation + 1;
  return options.out_channels > 1 &&
         std::max(input.size(2), input.size(3)) + 2 * options.padding >= window_size + options.stride;
}

}  // namespace

InferenceCache::Scope::Scope(InferenceCache& cache) : outer_cache_(std::exchange(active_cache, &cache)) {}

InferenceCache::Scope::~Scope() { active_cache = outer_cache_; }

InferenceCache* InferenceCache::find_for(const at::Tensor& input) {
  const bool is_supported = active_cache != nullptr && input.is_cpu() && input.dim() == 4 &&
                            input.numel() > 0 && input.scalar_type() == at::kFloat &&
                            get_compute_dtype(input) == at::kFloat && !at::GradMode::is_enabled() &&
                            !is_tracing() && at::hasMKLDNN();
  return is_supported ? active_cache : nullptr;
}

at::Tensor InferenceCache::convolve(const void* layer, const Conv2dOptions& options,
                                    const std::function<ConvWeights()>& compute_weights,
                                    const at::Tensor& input, Activation activation,
                                    const at::Tensor& residual) {
  Entry& entry = entries_[layer];
  if (!entry.weights.weight.defined()) entry.weights = compute_weights();
  const auto& [weight, bias] = entry.weights;
  if (can_use_winograd(options, input, /*has_prepared_filters=*/true) &&
      (activation == Activation::none || activation == Activation::relu)) {
    if (!entry.winograd_filters.defined()) entry.winograd_filters = prepare_winograd_filters(weight);
    return convolve_prepared_winograd(input, entry.winograd_filters, bias, residual,
                                      activation == Activation::relu);
  }
  if (!supports_packed_weights(options, input) ||
      (residual.defined() && activation != Activation::none && activation != Activation::relu))
    return apply_residual_and_activation(apply_conv2d(options, input, weight, bias), activation, residual);

  const auto make_pair = [](int64_t value) { return std::vector{value, value}; };
  const c10::IValue padding = make_pair(options.padding);
  const c10::IValue stride = make_pair(options.stride);
  const c10::IValue dilation = make_pair(options.dilation);
  if (!entry.packed_weight.defined()) {
    entry.packed_weight = call_operator("mkldnn::_reorder_convolution_weight", "",
                                        {weight, padding, stride, dilation, options.groups, input.sizes()});
  }
  const c10::IValue optional_bias = bias.defined() ? c10::IValue(bias) : c10::IValue();
  const c10::List<std::optional<at::Scalar>> no_scalars;
  const char* activation_name = activation == Activation::none   ? "none"
                                : activation == Activation::relu ? "relu"
                                : activation == Activation::silu ? "swish"
                                                                 : "hardswish";
  if (!residual.defined()) {
    return call_operator("mkldnn::_convolution_pointwise", "",
                         {make_channels_last(input), entry.packed_weight, optional_bias, padding, stride,
                          dilation, options.groups, activation_name, no_scalars, ""});
  }
  return call_operator("mkldnn::_convolution_pointwise", "binary",
                       {make_channels_last(input), make_channels_last(residual), entry.packed_weight,
                        optional_bias, padding, stride, dilation, options.groups, "add", c10::IValue(),
                        activation == Activation::none ? c10::IValue() : activation_name, no_scalars, ""});
}

}  // namespace headrace
