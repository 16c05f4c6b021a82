#include "distributed/torch_pch.hpp"
#include "nn/custom/op_overrides.hpp"
#include "nn/custom/unsupported_error.hpp"
#include "nn/kernels/tensor_utils.hpp"
#include "nn/layers/functional.hpp"
#include "nn/layers/inference_cache.hpp"

namespace headrace {
namespace {

at::Tensor to_tensor_or_undefined(const c10::IValue& value) {
  return value.isNone() ? at::Tensor() : value.toTensor();
}

/// Returns the state from aten::batch_norm's `arguments`, with placeholders for the tensors that are None.
BatchNormState make_batch_norm_state(const IValueStack& arguments) {
  const at::Tensor& input = arguments[0].toTensor();
  const auto real_options = input.options().dtype(at::promote_types(input.scalar_type(), at::kFloat));
  const auto get_tensor_argument = [&](size_t index, double fill_value) {
    const at::Tensor argument = to_tensor_or_undefined(arguments[index]);
    return argument.defined() ? argument.to(real_options).contiguous()
                              : at::full({input.size(1)}, fill_value, real_options);
  };
  const BatchNormState state{get_tensor_argument(1, 1),
                             get_tensor_argument(2, 0),
                             get_tensor_argument(3, 0),
                             get_tensor_argument(4, 1),
                             at::empty({}, real_options.dtype(at::kLong)),
                             {.epsilon = arguments[7].toDouble(), .momentum = arguments[6].toDouble()},
                             arguments[5].toBool()};
  for (const at::Tensor& tensor : {state.weight, state.bias, state.running_mean, state.running_variance}) {
    TORCH_CHECK(tensor.numel() == input.size(1), "batch norm with ", tensor.numel(),
                " channels received an input of shape ", input.sizes());
  }
  return state;
}

/// Computes batch norm from elementary operators, because ONNX's BatchNormalization cannot compute the
/// statistics of a batch of arbitrary size.
at::Tensor normalize_decomposed(const at::Tensor& input, const BatchNormState& state) {
  const at::Tensor rows = input.transpose(0, 1).flatten(1);
  std::vector<int64_t> broadcast_shape(input.dim() - 1, 1);
  broadcast_shape[0] = -1;
  const at::Tensor mean = rows.mean(1, /*keepdim=*/true);
  const at::Tensor scale = state.weight / ((rows - mean).square().mean(1) + state.options.epsilon).sqrt();
  return (input - mean.view(broadcast_shape)) * scale.view(broadcast_shape) +
         state.bias.view(broadcast_shape);
}

/// Returns `tensor` as [N, C] or [N, C, H, W], which are the shapes that the kernels accept.
at::Tensor reshape_for_kernels(const at::Tensor& tensor) {
  return tensor.dim() == 2 || tensor.dim() == 4 ? tensor : tensor.flatten(2).unsqueeze(3);
}

}  // namespace

IValueStack run_batch_norm(ForwardContext& forward_context, const OpOverride& op, IValueStack arguments) {
  const at::Tensor input = arguments[0].toTensor();
  const bool uses_batch_stats = arguments[5].toBool();
  if (forward_context.mode == ForwardContext::Mode::evaluation && uses_batch_stats && !arguments[3].isNone())
    throw_unsupported_module(forward_context.module_name,
                             "it updates a batch norm's running statistics in evaluation mode");
  if (uses_batch_stats && is_tracing())
    return {normalize_decomposed(input, make_batch_norm_state(arguments))};
  // Evaluation assigns complete batches to ranks, so a layer without running statistics needs no all-reduce.
  if (forward_context.mode == ForwardContext::Mode::evaluation && (uses_batch_stats || is_tracing()))
    return op.run_original(std::move(arguments));

  const BatchNormState state = make_batch_norm_state(arguments);
  if (forward_context.mode == ForwardContext::Mode::probe) {
    return {at::batch_norm(input, state.weight, state.bias, state.running_mean, state.running_variance,
                           /*training=*/false, 0, state.options.epsilon, /*cudnn_enabled=*/false)};
  }
  if (forward_context.mode == ForwardContext::Mode::dummy_batch && uses_batch_stats) {
    // The rank joins the all-reduce of both passes with zero rows. The output values only need to be finite
    // and not all equal.
    const at::Tensor empty_output = apply_batch_norm(
        forward_context.layer_context, state, reshape_for_kernels(input.narrow(0, 0, 0)), Activation::none);
    return {input.detach().sin() + empty_output.sum()};
  }
  const at::Tensor output =
      apply_batch_norm(forward_context.layer_context, state, reshape_for_kernels(input), Activation::none);
  return {output.dim() == input.dim() ? output : output.reshape(input.sizes())};
}

IValueStack run_convolution(ForwardContext& /*forward_context*/, const OpOverride& op,
                            IValueStack arguments) {
  const at::Tensor& input = arguments[0].toTensor();
  const at::Tensor& weight = arguments[1].toTensor();
  const at::Tensor bias = to_tensor_or_undefined(arguments[2]);
  bool is_supported = input.dim() == 4 && weight.dim() == 4 && weight.size(2) == weight.size(3) &&
                      weight.scalar_type() == at::promote_types(input.scalar_type(), at::kFloat);
  const auto get_isotropic_argument = [&](size_t index) {
    const std::vector<int64_t> axis_values = arguments[index].toIntVector();
    is_supported = is_supported && axis_values.at(0) == axis_values.back();
    return axis_values[0];
  };
  const int64_t stride = get_isotropic_argument(3);
  const int64_t padding = get_isotropic_argument(4);
  const int64_t dilation = get_isotropic_argument(5);
  if (!is_supported) return op.run_original(std::move(arguments));
  const int64_t groups = arguments[6].toInt();
  const Conv2dOptions options{.in_channels = weight.size(1) * groups,
                              .out_channels = weight.size(0),
                              .kernel_size = weight.size(2),
                              .stride = stride,
                              .padding = padding,
                              .groups = groups,
                              .has_bias = bias.defined(),
                              .dilation = dilation};
  // Only a parameter is known to have the same values in each call.
  const auto is_parameter = [](const at::Tensor& tensor) {
    return tensor.requires_grad() && !tensor.is_view();
  };
  InferenceCache* cache = InferenceCache::find_for(input);
  if (cache == nullptr || !is_parameter(weight) || (bias.defined() && !is_parameter(bias)) ||
      input.size(1) != options.in_channels)
    return {apply_conv2d(options, input, weight, bias)};
  return {cache->convolve(
      weight.unsafeGetTensorImpl(), options, [&] { return ConvWeights{weight, bias}; }, input)};
}

}  // namespace headrace
