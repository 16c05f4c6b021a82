#include "core/experimental.hpp"
#include "distributed/gradient_stream.hpp"
#include "distributed/torch_pch.hpp"
#include "nn/kernels/cpu/depthwise.hpp"
#include "nn/kernels/tensor_utils.hpp"
#include "nn/layers/functional.hpp"
#include "nn/layers/inference_cache.hpp"
#include "nn/layers/winograd_conv2d.hpp"

namespace headrace {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

bool can_use_space_to_depth(const Conv2dOptions& options, const at::Tensor& input) {
  return input.is_cuda() && options.kernel_size == 7 && options.stride == 2 && options.padding == 3 &&
         options.groups == 1 && options.dilation == 1 && !options.has_bias && input.size(2) % 2 == 0 &&
         input.size(3) % 2 == 0;
}

/// Computes a 7x7 convolution of stride 2 as a 4x4 convolution over cells of 2x2 pixels (space-to-depth).
/// Tensor cores need a multiple of 8 channels, and padding a cell's 12 channels to 16 wastes less than
/// padding a pixel's 3 to 8.
at::Tensor convolve_space_to_depth(const at::Tensor& images, const at::Tensor& weight) {
  const int64_t cell_channel_count = 4 * images.size(1);
  const int64_t padded_channel_count = (cell_channel_count + 7) / 8 * 8;
  // Rearranges [N, C, H, W] to [N, H / 2, W / 2, 2, 2 * C].
  const auto split_into_cells = [](const at::Tensor& pixels) {
    return pixels.permute({0, 2, 3, 1})
        .unflatten(2, {-1, 2})
        .flatten(3)
        .unflatten(1, {-1, 2})
        .transpose(2, 3);
  };
  const at::Tensor cells = split_into_cells(images);
  const at::Tensor padded_tensor =
      cells.new_zeros({cells.size(0), cells.size(1) + 3, cells.size(2) + 3, padded_channel_count});
  padded_tensor.slice(1, 2, -1)
      .slice(2, 2, -1)
      .slice(3, 0, cell_channel_count)
      .unflatten(3, {2, cell_channel_count / 2})
      .copy_(cells);
  const at::Tensor kernel = at::pad(split_into_cells(at::pad(weight, {1, 0, 1, 0})).flatten(3),
                                    {0, padded_channel_count - cell_channel_count});
  return at::conv2d(padded_tensor.permute({0, 3, 1, 2}), kernel.permute({0, 3, 1, 2}));
}

/// Computes a 1x1 convolution on the CPU.
at::Tensor convolve_pointwise(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias,
                              int64_t stride) {
  if (stride > 1) {
    if (weight.size(1) >= 16) return at::conv2d(input, weight, bias, stride);
    // oneDNN's strided kernel writes past its workspace below 16 channels (uxlfoundation/oneDNN#6035).
    return at::conv2d(input.slice(2, 0, {}, stride).slice(3, 0, {}, stride), weight, bias);
  }
  // On one thread, LibTorch uses oneDNN, which is twice as fast, only for at least this many images. Smaller
  // batches are therefore reshaped into more images.
  constexpr int64_t min_image_count = 16;
  const int64_t pixel_count = input.size(0) * input.size(2) * input.size(3);
  if (input.size(0) >= min_image_count || pixel_count < min_image_count)
    return at::conv2d(input, weight, bias);
  int64_t image_count = min_image_count;
  while (pixel_count % image_count != 0) ++image_count;
  const at::Tensor reshaped_input = input.permute({0, 2, 3, 1}).reshape({image_count, 1, -1, input.size(1)});
  return at::conv2d(reshaped_input.permute({0, 3, 1, 2}), weight, bias)
      .permute({0, 2, 3, 1})
      .reshape({input.size(0), input.size(2), input.size(3), -1})
      .permute({0, 3, 1, 2});
}

bool can_use_depthwise_kernel(const Conv2dOptions& options, const at::Tensor& input) {
  return input.is_cpu() && options.groups == options.in_channels &&
         options.out_channels == options.in_channels && options.in_channels >= min_depthwise_channels &&
         options.stride <= 2 && options.kernel_size % 2 == 1 &&
         options.padding == options.kernel_size / 2 * options.dilation;
}

/// Computes a depthwise convolution with the Highway kernels. oneDNN has fast gradients only for some kernel
/// sizes, dilations and channel counts, and is 10 times slower for the others.
struct DepthwiseFunction : torch::autograd::Function<DepthwiseFunction> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& input, const at::Tensor& weight,
                            const Conv2dOptions& options) {
    TORCH_CHECK(input.dim() == 4 && input.size(1) == options.in_channels &&
                    at::promote_types(input.scalar_type(), at::kFloat) == weight.scalar_type(),
                "a depthwise convolution with ", options.in_channels,
                " channels received the incompatible input ", input.toString(), input.sizes());
    const DepthwiseShape shape(get_kernel_dtype(input), input.size(0), input.size(1), input.size(2),
                               input.size(3), options.kernel_size, options.stride, options.dilation);
    const at::Tensor packed_weight = weight.flatten(1).t().contiguous();
    at::Tensor output = at::empty({shape.image_count, shape.channel_count,
                                   shape.get_output_size(shape.height), shape.get_output_size(shape.width)},
                                  input.options(), at::MemoryFormat::ChannelsLast);
    depthwise_forward(shape, input.data_ptr(), packed_weight.data_ptr(), output.data_ptr());
    context->save_for_backward({input, packed_weight});
    SavedValue<DepthwiseShape>::save(context, shape);
    return output;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    TORCH_CHECK(!at::GradMode::is_enabled(),
                "headrace's depthwise convolution does not support create_graph=True");
    const DepthwiseShape& shape = SavedValue<DepthwiseShape>::load(context);
    const variable_list saved_tensors = context->get_saved_variables();
    const at::Tensor& input = saved_tensors[0];
    const at::Tensor& packed_weight = saved_tensors[1];
    const at::Tensor output_gradient = make_channels_last(gradients[0]);
    const at::Tensor partial_sums = at::empty(
        {count_depthwise_tiles(shape), packed_weight.size(0), shape.channel_count}, packed_weight.options());
    depthwise_backward_weight(shape, input.data_ptr(), output_gradient.data_ptr(), partial_sums.data_ptr());
    const at::Tensor input_gradient = allocate_channels_last_like(input);
    depthwise_backward_input(shape, output_gradient.data_ptr(), packed_weight.data_ptr(),
                             input_gradient.data_ptr());
    return {input_gradient,
            partial_sums.sum(0).t().reshape({shape.channel_count, 1, shape.kernel_size, shape.kernel_size}),
            {}};
  }
};

/// Returns whether `parameter` already has a gradient buffer to accumulate into, as under a GradientReducer.
bool has_gradient_buffer(const at::Tensor& parameter) {
  return parameter.requires_grad() && parameter.is_leaf() && parameter.grad().defined();
}

bool can_use_gradient_stream(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias) {
  return input.is_cuda() && is_experimental_cuda_enabled() && input.dim() == 4 &&
         at::GradMode::is_enabled() && has_gradient_buffer(weight) &&
         (!bias.defined() || has_gradient_buffer(bias));
}

/// A convolution that accumulates its parameters' gradients directly into their buffers, on the
/// GradientStream.
struct OverlappedConv2dFunction : torch::autograd::Function<OverlappedConv2dFunction> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& input, const at::Tensor& weight,
                            const std::optional<at::Tensor>& bias, const Conv2dOptions& options) {
    const at::Tensor cast_weight = weight.to(get_compute_dtype(weight));
    context->save_for_backward({input, cast_weight, weight, bias.value_or(at::Tensor())});
    SavedValue<Conv2dOptions>::save(context, options);
    return at::conv2d(input, cast_weight, bias, options.stride, options.padding, options.dilation,
                      options.groups);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const Conv2dOptions& options = SavedValue<Conv2dOptions>::load(context);
    const variable_list saved_tensors = context->get_saved_variables();
    const at::Tensor output_gradient = make_channels_last(gradients[0]);
    const auto compute_gradients = [&](std::array<bool, 3> output_mask) {
      return at::convolution_backward(
          output_gradient, saved_tensors[0], saved_tensors[1], at::IntArrayRef(saved_tensors[1].size(0)),
          {options.stride, options.stride}, {options.padding, options.padding},
          {options.dilation, options.dilation}, /*transposed=*/false, {0, 0}, options.groups, output_mask);
    };
    GradientStream::enqueue({output_gradient, saved_tensors[0], saved_tensors[1]}, [&] {
      const auto [unused, weight_gradient, bias_gradient] =
          compute_gradients({false, true, saved_tensors[3].defined()});
      saved_tensors[2].grad().add_(weight_gradient);
      if (saved_tensors[3].defined()) saved_tensors[3].grad().add_(bias_gradient);
    });
    if (!context->needs_input_grad(0)) return variable_list(4);
    return {std::get<0>(compute_gradients({true, false, false})), {}, {}, {}};
  }
};

}  // namespace

at::Tensor apply_conv2d(const Conv2dOptions& options, const at::Tensor& input, const at::Tensor& weight,
                        const at::Tensor& bias) {
  if (!is_tracing()) {
    if (can_use_space_to_depth(options, input)) return convolve_space_to_depth(input, weight);
    const auto add_bias = [&](const at::Tensor& output) {
      return bias.defined() ? output + bias.to(output.scalar_type()).view({-1, 1, 1}) : output;
    };
    if (can_use_depthwise_kernel(options, input))
      return add_bias(DepthwiseFunction::apply(make_channels_last(input), weight, options));
    if (can_use_winograd(options, input)) return add_bias(convolve_winograd(input, weight));
    if (input.is_cpu() && options.kernel_size == 1 && options.padding == 0 && options.groups == 1)
      return convolve_pointwise(input, weight, bias, options.stride);
    if (can_use_gradient_stream(input, weight, bias)) {
      return OverlappedConv2dFunction::apply(input.to(get_compute_dtype(input)), weight,
                                             bias.defined() ? std::optional(bias) : std::nullopt, options);
    }
  }
  return at::conv2d(input, weight, bias, options.stride, options.padding, options.dilation, options.groups);
}

Conv2d::Conv2d(const Conv2dOptions& options)
    : options_(options),
      weight_(
          register_parameter("weight", at::empty({options.out_channels, options.in_channels / options.groups,
                                                  options.kernel_size, options.kernel_size},
                                                 at::kFloat, at::MemoryFormat::ChannelsLast))),
      bias_(options.has_bias ? register_parameter("bias", at::zeros({options.out_channels})) : at::Tensor()) {
}

std::shared_ptr<Conv2d> Conv2d::make_patch_embedding(int64_t in_channels, int64_t out_channels,
                                                     int64_t kernel_size) {
  return std::make_shared<Conv2d>(
      Conv2dOptions{in_channels, out_channels, kernel_size, kernel_size, 0, 1, true, small_init_std});
}

void Conv2d::set_stride_and_dilation(int64_t stride, int64_t dilation) {
  options_.padding = options_.padding / options_.dilation * dilation;
  options_.stride = stride;
  options_.dilation = dilation;
}

at::Tensor Conv2d::forward(const at::Tensor& input) const {
  if (InferenceCache* cache = InferenceCache::find_for(input))
    return cache->convolve(this, options_, [&] { return ConvWeights{weight_, bias_}; }, input);
  return apply_conv2d(options_, input, weight_, bias_);
}

BranchOutput Conv2d::forward_branch(const at::Tensor& input, bool defer_bias) const {
  if (!defer_bias) return {forward(input).permute({0, 2, 3, 1})};
  return {apply_conv2d(options_, input, weight_, {}).permute({0, 2, 3, 1}), bias_};
}

at::Tensor Conv2d::forward_as_linear(const at::Tensor& input) const {
  return at::linear(input, weight_.flatten(1), bias_);
}

void Conv2d::reset_parameters(PhiloxGenerator generator) {
  const double he_std = std::sqrt(2.0 * options_.in_channels / weight_.numel());
  fill_normal(weight_, options_.init_std > 0 ? options_.init_std : he_std, generator);
}

}  // namespace headrace
