#include "core/experimental.hpp"
#include "distributed/torch_pch.hpp"
#include "nn/kernels/batch_norm_math.hpp"
#include "nn/kernels/tensor_utils.hpp"
#include "nn/layers/functional.hpp"

namespace headrace {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

/// The scratch memory of one forward or backward pass of batch norm.
struct BatchNormScratch {
  BatchNormScratch(BatchNormArgs& args, const at::TensorOptions& real_options)
      : partial_sums(at::empty({max_partial_sums, 2, args.channel_count}, real_options)),
        sums(at::empty({2 * args.channel_count + 1}, real_options.dtype(at::kDouble))) {
    args.partial_sums = partial_sums.data_ptr();
    args.sums = sums.data_ptr<double>();
  }

  at::Tensor partial_sums;
  at::Tensor sums;
};

struct BatchNormFunction : torch::autograd::Function<BatchNormFunction> {
  struct SavedState {
    LayerContext layer_context;
    BatchNormArgs args;
    std::optional<MaxPoolArgs> pool_args;
    bool has_residual;
  };

  static variable_list forward(AutogradContext* context, const at::Tensor& input, const at::Tensor& weight,
                               const at::Tensor& bias, const std::optional<at::Tensor>& residual,
                               const LayerContext* layer_context_ptr, const BatchNormState* state,
                               Activation activation, bool use_max_pool) {
    const at::Tensor coefficients =
        at::empty({static_cast<int>(Coefficient::count), weight.numel()}, weight.options());
    BatchNormArgs args{.dtype = get_kernel_dtype(input),
                       .row_count = input.numel() / weight.numel(),
                       .channel_count = static_cast<int>(weight.numel()),
                       .activation = activation,
                       .training = state->training,
                       .has_local_sums = is_experimental_cuda_enabled() &&
                                         (!layer_context_ptr->sync_batch_norm ||
                                          layer_context_ptr->collectives->is_single_process()),
                       .epsilon = state->options.epsilon,
                       .momentum = state->options.momentum,
                       .input = input.data_ptr(),
                       .residual = residual ? residual->data_ptr() : nullptr,
                       .weight = weight.data_ptr(),
                       .bias = bias.data_ptr(),
                       .running_mean = state->running_mean.data_ptr(),
                       .running_variance = state->running_variance.data_ptr(),
                       .tracked_batch_count = state->tracked_batch_count.data_ptr<int64_t>(),
                       .coefficients = coefficients.data_ptr()};
    const BatchNormScratch scratch(args, weight.options());
    const LayerContext& layer_context = *layer_context_ptr;
    if (args.training) {
      layer_context.kernels->batch_norm_stats(args);
      if (layer_context.sync_batch_norm) layer_context.collectives->all_reduce_in_place(scratch.sums);
    }

    std::optional<MaxPoolArgs> pool_args;
    at::Tensor pooled_input;
    at::Tensor argmax_indices;
    if (use_max_pool) {
      pool_args = {input.size(0), static_cast<int>(input.size(2)), static_cast<int>(input.size(3)),
                   input.data_ptr()};
      pooled_input = at::empty({pool_args->image_count, args.channel_count,
                                get_pooled_size(pool_args->height), get_pooled_size(pool_args->width)},
                               input.options(), at::MemoryFormat::ChannelsLast);
      argmax_indices = at::empty({pooled_input.numel()}, input.options().dtype(at::kByte));
      args.input = pool_args->pooled_input = pooled_input.data_ptr();
      args.row_count = pooled_input.numel() / args.channel_count;
      pool_args->argmax_indices = argmax_indices.data_ptr<uint8_t>();
      layer_context.kernels->max_pool_forward(args, *pool_args);
    }
    const at::Tensor output = allocate_channels_last_like(use_max_pool ? pooled_input : input);
    args.output = output.data_ptr();
    layer_context.kernels->batch_norm_forward(args);

    // In the other cases, the ReLU mask is recomputed from the input, which avoids reading the output.
    const bool is_mask_from_output = activation == Activation::relu && (residual || use_max_pool);
    context->save_for_backward(
        {input, coefficients, is_mask_from_output ? output : at::Tensor(), pooled_input, argmax_indices});
    context->set_materialize_grads(false);
    SavedValue<SavedState>::save(context, {layer_context, args, pool_args, residual.has_value()});
    return {output, output.variable_data()};
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    TORCH_CHECK(!at::GradMode::is_enabled(), "headrace's batch norm does not support create_graph=True");
    auto [layer_context, args, pool_args, has_residual] = SavedValue<SavedState>::load(context);
    // The saved tensors keep the pointers in `args` and `pool_args` valid.
    const variable_list saved_tensors = context->get_saved_variables();
    const at::TensorOptions real_options = saved_tensors[1].options();
    const bool is_mask_from_output = saved_tensors[2].defined();

    std::erase_if(gradients, [](const at::Tensor& gradient) { return !gradient.defined(); });
    if (gradients.size() == 2 && !is_mask_from_output) gradients = {gradients[0] + gradients[1]};
    for (at::Tensor& gradient : gradients) gradient = make_channels_last(gradient);
    args.output_gradient = gradients.at(0).data_ptr();
    if (gradients.size() == 2) args.second_output_gradient = gradients[1].data_ptr();
    const at::Tensor masked_gradient =
        is_mask_from_output ? allocate_channels_last_like(gradients[0]) : gradients[0];
    if (is_mask_from_output) args.masked_gradient = masked_gradient.data_ptr();

    const at::Tensor input_gradient = allocate_channels_last_like(saved_tensors[0]);
    const at::Tensor weight_gradient = at::empty({args.channel_count}, real_options);
    const at::Tensor bias_gradient = at::empty({args.channel_count}, real_options);
    args.input_gradient = input_gradient.data_ptr();
    args.weight_gradient = weight_gradient.data_ptr();
    args.bias_gradient = bias_gradient.data_ptr();

    const BatchNormScratch scratch(args, real_options);
    layer_context.kernels->batch_norm_backward_reduce(args);
    if (args.training && layer_context.sync_batch_norm)
      layer_context.collectives->all_reduce_in_place(scratch.sums);
    pool_args ? layer_context.kernels->batch_norm_max_pool_backward(args, *pool_args)
              : layer_context.kernels->batch_norm_backward(args);
    return {input_gradient,
            weight_gradient,
            bias_gradient,
            has_residual ? masked_gradient : at::Tensor(),
            {},
            {},
            {},
            {}};
  }
};

DualOutput dispatch_batch_norm(const LayerContext& layer_context, const BatchNormState& state,
                               const at::Tensor& input, const at::Tensor& residual, Activation activation,
                               bool use_max_pool) {
  if (activation != Activation::none && activation != Activation::relu && residual.defined()) {
    const at::Tensor output = apply_residual_and_activation(
        dispatch_batch_norm(layer_context, state, input, residual, Activation::none, use_max_pool).first,
        activation, {});
    return {output, output};
  }
  if (is_tracing()) {
    at::Tensor output =
        at::batch_norm(input, state.weight, state.bias, state.running_mean, state.running_variance,
                       state.training, state.options.momentum, state.options.epsilon, /*cudnn_enabled=*/true);
    output = apply_residual_and_activation(output, activation, residual);
    if (use_max_pool) output = at::max_pool2d(output, 3, 2, 1);
    return {output, output};
  }
  // The kernels take raw pointers and do not validate them.
  TORCH_CHECK((input.dim() == 2 || input.dim() == 4) && input.size(1) == state.weight.numel() &&
                  at::promote_types(input.scalar_type(), at::kFloat) == state.weight.scalar_type() &&
                  (!residual.defined() || residual.sizes() == input.sizes()),
              "batch norm with ", state.weight.numel(),
              " channels received an incompatible input or residual; input is ", input.toString(),
              input.sizes());
  std::optional<at::Tensor> cast_residual;
  if (residual.defined()) cast_residual = make_channels_last(residual.to(input.scalar_type()));
  const variable_list outputs =
      BatchNormFunction::apply(make_channels_last(input), state.weight, state.bias, cast_residual,
                               &layer_context, &state, activation, use_max_pool);
  return {outputs[0], outputs[1]};
}

}  // namespace

at::Tensor apply_batch_norm(const LayerContext& layer_context, const BatchNormState& state,
                            const at::Tensor& input, Activation activation, const at::Tensor& residual) {
  return dispatch_batch_norm(layer_context, state, input, residual, activation, /*use_max_pool=*/false).first;
}

at::Tensor apply_residual_and_activation(at::Tensor output, Activation activation,
                                         const at::Tensor& residual) {
  if (residual.defined()) output = output + residual;
  if (activation == Activation::none) return output;
  if (activation == Activation::relu) return at::relu(output);
  return activation == Activation::silu ? at::silu(output) : at::hardswish(output);
}

bool fuse_activation_gradient(const at::Tensor& output, Activation activation) {
  auto* node = dynamic_cast<torch::autograd::CppNode<BatchNormFunction>*>(output.grad_fn().get());
  // Each earlier consumer of `output` holds a reference to the node, and needs its unfused gradient.
  if (node == nullptr || output.grad_fn().use_count() > 1 || output._version() > 0 || output.retains_grad() ||
      !node->tensor_pre_hooks().empty() || !node->pre_hooks().empty())
    return false;
  auto& saved_state = SavedValue<BatchNormFunction::SavedState>::load(&node->ctx_);
  if (saved_state.args.activation != Activation::none || saved_state.has_residual) return false;
  saved_state.args.activation = activation;
  return true;
}

// The kernel of batch norm applies it after an identity normalization.
void apply_silu_in_place(const at::Tensor& output) {
  const int64_t channel_count = output.size(1);
  const at::TensorOptions real_options = at::dtype(at::promote_types(output.scalar_type(), at::kFloat));
  const at::Tensor ones = at::ones({channel_count}, real_options);
  const at::Tensor zeros = at::zeros({channel_count}, real_options);
  const at::Tensor coefficients =
      at::empty({static_cast<int>(Coefficient::count), channel_count}, real_options);
  get_cpu_kernels().batch_norm_forward({.dtype = get_kernel_dtype(output),
                                        .row_count = output.numel() / channel_count,
                                        .channel_count = static_cast<int>(channel_count),
                                        .activation = Activation::silu,
                                        .training = false,
                                        .epsilon = 0,
                                        .input = output.data_ptr(),
                                        .output = output.data_ptr(),
                                        .weight = ones.data_ptr(),
                                        .bias = zeros.data_ptr(),
                                        .running_mean = zeros.data_ptr(),
                                        .running_variance = ones.data_ptr(),
                                        .coefficients = coefficients.data_ptr()});
  torch::autograd::impl::bump_version(output);
}

BatchNorm::BatchNorm(const LayerContext& layer_context, int64_t channel_count, double initial_weight,
                     BatchNormOptions options)
    : layer_context_(layer_context),
      options_(options),
      weight_(register_parameter("weight", at::full({channel_count}, initial_weight, at::kFloat))),
      bias_(register_parameter("bias", at::zeros({channel_count}))),
      running_mean_(register_buffer("running_mean", at::zeros({channel_count}))),
      running_variance_(register_buffer("running_var", at::ones({channel_count}))),
      tracked_batch_count_(register_buffer("num_batches_tracked", at::zeros({}, at::kLong))) {}

DualOutput BatchNorm::normalize_input(const at::Tensor& input, const at::Tensor& residual,
                                      Activation activation, bool use_max_pool) const {
  return dispatch_batch_norm(layer_context_,
                             {weight_, bias_, running_mean_, running_variance_, tracked_batch_count_,
                              options_, is_training() && !has_frozen_statistics_},
                             input, residual, activation, use_max_pool);
}

at::Tensor BatchNorm::forward(const at::Tensor& input, Activation activation,
                              const at::Tensor& residual) const {
  return normalize_input(input, residual, activation, false).first;
}

DualOutput BatchNorm::forward_dual(const at::Tensor& input, const at::Tensor& residual) const {
  return normalize_input(input, residual, Activation::relu, false);
}

DualOutput BatchNorm::forward_max_pool(const at::Tensor& input) const {
  return normalize_input(input, {}, Activation::relu, true);
}

ConvWeights BatchNorm::fold_into(const ConvWeights& convolution) const {
  const at::Tensor scale = weight_ * at::rsqrt(running_variance_ + options_.epsilon);
  const at::Tensor shift = bias_ - running_mean_ * scale;
  return {(convolution.weight * scale.view({-1, 1, 1, 1})).contiguous(at::MemoryFormat::ChannelsLast),
          convolution.bias.defined() ? convolution.bias * scale + shift : shift};
}

}  // namespace headrace
