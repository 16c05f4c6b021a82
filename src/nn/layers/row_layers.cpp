#include "nn/layers/row_layers.hpp"

#include "distributed/torch_pch.hpp"
#include "nn/kernels/gpu_kernels.hpp"
#include "nn/kernels/tensor_utils.hpp"
#include "nn/layers/stochastic_depth.hpp"

namespace headrace {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;
using OptionalTensor = std::optional<at::Tensor>;

constexpr double layer_norm_epsilon = 1e-6;

/// Returns the GPU kernels, or null if the layer must fall back to LibTorch's operators.
const GpuKernels* find_row_kernels(const LayerContext& layer_context, int64_t channel_count) {
  return is_tracing() || channel_count % row_channel_multiple != 0 ? nullptr
                                                                   : layer_context.kernels->get_gpu_kernels();
}

void* get_data_or_null(const at::Tensor& tensor) { return tensor.defined() ? tensor.data_ptr() : nullptr; }

at::Tensor make_contiguous(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.contiguous() : tensor;
}

OptionalTensor make_optional_tensor(const at::Tensor& tensor) {
  return tensor.defined() ? OptionalTensor(tensor.contiguous()) : std::nullopt;
}

/// Returns the kernel arguments. It validates the operands, because the kernels take raw pointers.
RowKernelArgs make_kernel_args(const at::Tensor& output, const at::Tensor& branch,
                               const at::Tensor& branch_bias, const at::Tensor& residual) {
  const at::ScalarType real_dtype = at::promote_types(output.scalar_type(), at::kFloat);
  TORCH_CHECK(
      !branch.defined() || (branch.sizes() == output.sizes() && branch_bias.scalar_type() == real_dtype &&
                            branch_bias.numel() == output.size(-1)),
      "a branch of shape ", branch.sizes(), " has the incompatible bias ", branch_bias.toString(),
      branch_bias.sizes());
  TORCH_CHECK(
      !residual.defined() || (residual.sizes() == output.sizes() && residual.scalar_type() == real_dtype),
      "the residual ", residual.toString(), residual.sizes(), " does not match the output ",
      output.toString(), output.sizes());
  return {.dtype = get_kernel_dtype(output),
          .row_count = output.numel() / output.size(-1),
          .channel_count = static_cast<int>(output.size(-1)),
          .branch = get_data_or_null(branch),
          .branch_bias = get_data_or_null(branch_bias),
          .residual = get_data_or_null(residual),
          .output = output.data_ptr()};
}

/// The state that a backward pass needs in addition to the saved tensors, which keep the pointers in `args`
/// valid.
struct SavedState {
  const GpuKernels* kernels;
  RowKernelArgs args;

  /// Runs a backward kernel, and returns the parameter gradients, indexed by `RowGradient`.
  variable_list run_backward(int (GpuKernels::*kernel)(const RowKernelArgs&) const,
                             const at::Tensor& parameter) {
    const at::Tensor partial_sums =
        parameter.new_empty({max_partial_sums, static_cast<int>(RowGradient::count), args.channel_count});
    args.partial_sums = partial_sums.data_ptr();
    return partial_sums.narrow(0, 0, (kernels->*kernel)(args)).sum(0).unbind();
  }
};

at::Tensor get_parameter_gradient(const variable_list& parameter_gradients, RowGradient index) {
  return parameter_gradients[static_cast<int>(index)];
}

struct LayerNormFunction : torch::autograd::Function<LayerNormFunction> {
  /// Returns the output, and then the sum if there are both a residual and a branch.
  static variable_list forward(AutogradContext* context, const OptionalTensor& optional_residual,
                               const OptionalTensor& optional_branch,
                               const OptionalTensor& optional_branch_bias, const at::Tensor& weight,
                               const at::Tensor& bias, const GpuKernels* kernels) {
    const at::Tensor residual = optional_residual.value_or(at::Tensor());
    const at::Tensor branch = optional_branch.value_or(at::Tensor());
    const at::Tensor branch_bias = optional_branch_bias.value_or(at::Tensor());
    const at::Tensor output =
        branch.defined() ? at::empty_like(branch) : at::empty_like(residual, get_compute_dtype(residual));
    TORCH_CHECK(output.size(-1) == weight.numel(), "layer norm with ", weight.numel(),
                " channels received an input of shape ", output.sizes());
    RowKernelArgs args = make_kernel_args(output, branch, branch_bias, residual);
    const at::Tensor sum = branch.defined() && residual.defined() ? at::empty_like(residual) : at::Tensor();
    const at::Tensor statistics = weight.new_empty({args.row_count, 2});
    args.epsilon = layer_norm_epsilon;
    args.weight = weight.data_ptr();
    args.bias = bias.data_ptr();
    args.sum = get_data_or_null(sum);
    args.statistics = statistics.data_ptr();
    kernels->layer_norm_forward(args);

    context->set_materialize_grads(!sum.defined());
    if (!sum.defined()) {
      context->save_for_backward({residual, branch, weight, statistics, branch_bias});
      SavedValue<SavedState>::save(context, {kernels, args});
      return {output};
    }
    // The sum replaces both of its terms as the input of the backward pass.
    args.residual = args.sum;
    args.branch = nullptr;
    context->save_for_backward({sum, at::Tensor(), weight, statistics});
    context->saved_data["branch_type"] = branch.scalar_type();
    SavedValue<SavedState>::save(context, {kernels, args});
    return {output, sum};
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    SavedState saved_state = SavedValue<SavedState>::load(context);
    const variable_list saved_tensors = context->get_saved_variables();
    const bool has_sum = gradients.size() == 2;
    const at::Tensor output_gradient =
        gradients[0].defined()
            ? gradients[0].contiguous()
            : at::zeros_like(saved_tensors[0], context->saved_data["branch_type"].toScalarType());
    const at::Tensor sum_gradient = has_sum ? make_contiguous(gradients[1]) : at::Tensor();
    const at::Tensor residual_gradient =
        saved_tensors[0].defined() ? at::empty_like(saved_tensors[0]) : at::Tensor();
    const bool has_branch = has_sum || saved_tensors[1].defined();
    const at::Tensor branch_gradient = has_branch ? at::empty_like(output_gradient) : at::Tensor();
    RowKernelArgs& args = saved_state.args;
    args.output_gradient = output_gradient.data_ptr();
    args.sum_gradient = get_data_or_null(sum_gradient);
    args.residual_gradient = get_data_or_null(residual_gradient);
    args.branch_gradient = get_data_or_null(branch_gradient);
    const variable_list parameter_gradients =
        saved_state.run_backward(&GpuKernels::layer_norm_backward, saved_tensors[2]);
    return {residual_gradient,
            branch_gradient,
            has_branch ? get_parameter_gradient(parameter_gradients, RowGradient::branch_bias) : at::Tensor(),
            get_parameter_gradient(parameter_gradients, RowGradient::weight),
            get_parameter_gradient(parameter_gradients, RowGradient::bias),
            {}};
  }
};

struct GeluFunction : torch::autograd::Function<GeluFunction> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& branch, const at::Tensor& branch_bias,
                            const GpuKernels* kernels) {
    at::Tensor output = at::empty_like(branch);
    const RowKernelArgs args = make_kernel_args(output, branch, branch_bias, {});
    kernels->gelu_forward(args);
    context->save_for_backward({branch, branch_bias});
    SavedValue<SavedState>::save(context, {kernels, args});
    return output;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    SavedState saved_state = SavedValue<SavedState>::load(context);
    const variable_list saved_tensors = context->get_saved_variables();
    const at::Tensor output_gradient = gradients[0].contiguous();
    const at::Tensor branch_gradient = at::empty_like(output_gradient);
    saved_state.args.output_gradient = output_gradient.data_ptr();
    saved_state.args.branch_gradient = branch_gradient.data_ptr();
    const variable_list parameter_gradients =
        saved_state.run_backward(&GpuKernels::gelu_backward, saved_tensors[1]);
    return {branch_gradient, get_parameter_gradient(parameter_gradients, RowGradient::branch_bias), {}};
  }
};

struct LayerScaleFunction : torch::autograd::Function<LayerScaleFunction> {
  static variable_list forward(AutogradContext* context, const at::Tensor& residual, const at::Tensor& branch,
                               const at::Tensor& branch_bias, const at::Tensor& scale,
                               const GpuKernels* kernels) {
    TORCH_CHECK(scale.sizes() == branch_bias.sizes(), "a layer scale of shape ", scale.sizes(),
                " does not match the branch of shape ", branch.sizes());
    const at::Tensor output = at::empty_like(branch);
    const at::Tensor sum = at::empty_like(residual);
    RowKernelArgs args = make_kernel_args(output, branch, branch_bias, residual);
    args.weight = scale.data_ptr();
    args.sum = sum.data_ptr();
    kernels->layer_scale_forward(args);
    context->save_for_backward({branch, branch_bias, scale});
    context->set_materialize_grads(false);
    SavedValue<SavedState>::save(context, {kernels, args});
    return {sum, output};
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    SavedState saved_state = SavedValue<SavedState>::load(context);
    const variable_list saved_tensors = context->get_saved_variables();
    const at::Tensor sum_gradient = make_contiguous(gradients[0]);
    const at::Tensor output_gradient = make_contiguous(gradients[1]);
    const at::Tensor residual_gradient = at::empty_like(saved_tensors[0], saved_tensors[2].scalar_type());
    const at::Tensor branch_gradient = at::empty_like(saved_tensors[0]);
    RowKernelArgs& args = saved_state.args;
    args.sum_gradient = get_data_or_null(sum_gradient);
    args.output_gradient = get_data_or_null(output_gradient);
    args.residual_gradient = residual_gradient.data_ptr();
    args.branch_gradient = branch_gradient.data_ptr();
    const variable_list parameter_gradients =
        saved_state.run_backward(&GpuKernels::layer_scale_backward, saved_tensors[2]);
    return {residual_gradient,
            branch_gradient,
            get_parameter_gradient(parameter_gradients, RowGradient::branch_bias),
            get_parameter_gradient(parameter_gradients, RowGradient::weight),
            {}};
  }
};

}  // namespace

at::Tensor add_branch(const at::Tensor& residual, const BranchOutput& branch) {
  if (!branch.values.defined()) return residual;
  const at::Tensor values = branch.bias.defined() ? branch.values + branch.bias : branch.values;
  return residual.defined() ? residual + values : values;
}

BranchOutput scale_branch(const BranchOutput& branch, const at::Tensor& scale) {
  return scale.defined() ? BranchOutput{scale_samples(add_branch({}, branch), scale)} : branch;
}

at::Tensor apply_gelu(const LayerContext& layer_context, const BranchOutput& branch) {
  const GpuKernels* kernels =
      branch.bias.defined() ? find_row_kernels(layer_context, branch.bias.numel()) : nullptr;
  return kernels != nullptr ? GeluFunction::apply(branch.values.contiguous(), branch.bias, kernels)
                            : at::gelu(add_branch({}, branch));
}

LayerNorm::LayerNorm(const LayerContext& layer_context, int64_t width)
    : layer_context_(layer_context),
      weight_(register_parameter("weight", at::ones({width}))),
      bias_(register_parameter("bias", at::zeros({width}))) {}

bool LayerNorm::is_fused() const {
  return weight_.numel() <= max_layer_norm_channels &&
         find_row_kernels(layer_context_, weight_.numel()) != nullptr;
}

at::Tensor LayerNorm::forward(const at::Tensor& input) const {
  return at::layer_norm(input, weight_.sizes(), weight_, bias_, layer_norm_epsilon);
}

ResidualOutput LayerNorm::forward_residual(const at::Tensor& residual, const BranchOutput& branch) const {
  if (!is_fused() || branch.values.defined() != branch.bias.defined()) {
    const at::Tensor sum = add_branch(residual, branch);
    return {sum, forward(sum)};
  }
  const variable_list outputs = LayerNormFunction::apply(
      make_optional_tensor(residual.defined() ? residual.to(weight_.scalar_type()) : residual),
      make_optional_tensor(branch.values), make_optional_tensor(branch.bias), weight_, bias_,
      layer_context_.kernels->get_gpu_kernels());
  return {outputs.size() == 2 ? outputs[1] : residual, outputs[0]};
}

FeedForward::FeedForward(const LayerContext& layer_context, int64_t width)
    : layer_context_(layer_context),
      up_projection_(register_module("fc1", Linear::make_with_small_init(width, 4 * width))),
      down_projection_(register_module("fc2", Linear::make_with_small_init(4 * width, width))) {}

BranchOutput FeedForward::forward(const at::Tensor& input) const {
  const bool defer_bias = find_row_kernels(layer_context_, input.size(-1)) != nullptr;
  return down_projection_->forward_branch(
      apply_gelu(layer_context_, up_projection_->forward_branch(input, defer_bias)), defer_bias);
}

ResidualOutput add_scaled_branch(const LayerContext& layer_context, const at::Tensor& residual,
                                 const BranchOutput& branch, const at::Tensor& scale) {
  const GpuKernels* kernels =
      branch.bias.defined() ? find_row_kernels(layer_context, scale.numel()) : nullptr;
  if (kernels == nullptr) {
    const at::Tensor sum = at::addcmul(residual, add_branch({}, branch), scale);
    return {sum, sum};
  }
  const variable_list outputs = LayerScaleFunction::apply(
      residual.to(scale.scalar_type()).contiguous(), branch.values.contiguous(), branch.bias, scale, kernels);
  return {outputs[0], outputs[1]};
}

}  // namespace headrace
