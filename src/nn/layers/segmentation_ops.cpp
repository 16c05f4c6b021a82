#include "nn/layers/segmentation_ops.hpp"

#include "distributed/torch_pch.hpp"
#include "nn/kernels/gpu_kernels.hpp"
#include "nn/kernels/tensor_utils.hpp"
#include "nn/layers/layers.hpp"

namespace headrace {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct ClassSumFunction : torch::autograd::Function<ClassSumFunction> {
  static SegmentationLossArgs make_kernel_args(const at::Tensor& logits, const at::Tensor& labels,
                                               double focal_gamma = 0) {
    const auto make_axis_mapping = [&](int axis) {
      return AxisMapping{static_cast<int>(logits.size(axis)), static_cast<int>(labels.size(axis))};
    };
    return {get_kernel_dtype(logits),
            logits.size(0),
            static_cast<int>(logits.size(3)),
            make_axis_mapping(1),
            make_axis_mapping(2),
            logits.data_ptr(),
            static_cast<const uint16_t*>(labels.data_ptr()),
            focal_gamma};
  }

  static at::Tensor forward(AutogradContext* context, const at::Tensor& logits, const at::Tensor& labels,
                            double focal_gamma) {
    at::Tensor sums = at::zeros({static_cast<int>(ClassSum::count), logits.size(3)}, at::kDouble);
    segmentation_loss_forward(make_kernel_args(logits, labels, focal_gamma), sums.data_ptr<double>(),
                              nullptr);
    context->save_for_backward({logits, labels});
    SavedValue<double>::save(context, focal_gamma);
    return sums;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved_tensors = context->get_saved_variables();
    const at::Tensor sum_gradients = gradients[0].to(saved_tensors[0].scalar_type()).contiguous();
    const at::Tensor logit_gradients = at::zeros_like(saved_tensors[0]);
    segmentation_loss_backward(
        make_kernel_args(saved_tensors[0], saved_tensors[1], SavedValue<double>::load(context)),
        sum_gradients.data_ptr(), logit_gradients.data_ptr());
    return {logit_gradients, {}, {}};
  }
};

struct GpuClassSumFunction : torch::autograd::Function<GpuClassSumFunction> {
  static at::Tensor allocate_cells(const at::Tensor& logits) {
    return logits.new_empty({logits.size(0), logits.size(1), logits.size(2), 4, logits.size(3)});
  }

  static at::Tensor forward(AutogradContext* context, const at::Tensor& logits, const at::Tensor& labels,
                            const GpuKernels* kernels) {
    const at::Tensor log_sum_exps = logits.new_empty(labels.sizes());
    const at::Tensor cells = allocate_cells(logits);
    kernels->class_sums_forward(
        {ClassSumFunction::make_kernel_args(logits, labels), log_sum_exps.data_ptr(), cells.data_ptr()});
    context->save_for_backward({logits, labels, log_sum_exps});
    SavedValue<const GpuKernels*>::save(context, kernels);
    return cells.sum(2).sum(at::IntArrayRef{0, 1}, /*keepdim=*/false, at::kDouble);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved_tensors = context->get_saved_variables();
    const at::Tensor sum_gradients = gradients[0].to(saved_tensors[0].scalar_type()).contiguous();
    const at::Tensor cells = allocate_cells(saved_tensors[0]);
    const at::Tensor pixel_scratch = at::empty_like(saved_tensors[2]);
    const at::Tensor logit_gradients = at::empty_like(saved_tensors[0]);
    SavedValue<const GpuKernels*>::load(context)->class_sums_backward(
        {ClassSumFunction::make_kernel_args(saved_tensors[0], saved_tensors[1]), saved_tensors[2].data_ptr(),
         cells.data_ptr(), sum_gradients.data_ptr(), pixel_scratch.data_ptr(), logit_gradients.data_ptr()});
    return {logit_gradients, {}, {}};
  }
};

}  // namespace

at::Tensor resize_feature_maps(const at::Tensor& feature_maps, int64_t height, int64_t width,
                               UpsampleMode mode) {
  const auto run_upsample = [mode](const at::Tensor& input, at::IntArrayRef size) {
    if (mode == UpsampleMode::bicubic) return at::upsample_bicubic2d(input, size, /*align_corners=*/false);
    return mode == UpsampleMode::bilinear ? at::upsample_bilinear2d(input, size, /*align_corners=*/false)
                                          : at::_upsample_bicubic2d_aa(input, size, /*align_corners=*/false);
  };
  if (is_tracing() || !at::globalContext().deterministicAlgorithms())
    return run_upsample(feature_maps, {height, width});
  // On a GPU, the upsampling operators have nondeterministic gradients, so each axis is resized by a matrix
  // product instead.
  const auto resize_last_axis = [&](const at::Tensor& input, int64_t output_size) {
    const int64_t input_size = input.size(3);
    return at::matmul(
        input, run_upsample(at::eye(input_size, feature_maps.options()).view({1, 1, input_size, input_size}),
                            {input_size, output_size})[0][0]);
  };
  return resize_last_axis(resize_last_axis(feature_maps, width).mT(), height).mT();
}

at::Tensor compute_class_sums_unfused(const at::Tensor& logits, const at::Tensor& masks, double focal_gamma) {
  const NoAutocastGuard no_autocast;
  const at::Tensor log_probs =
      resize_feature_maps(no_autocast(logits).contiguous(), masks.size(1), masks.size(2)).log_softmax(1);
  const at::Tensor labels = masks.unsqueeze(1);
  const at::Tensor one_hot = labels == at::arange(logits.size(1), masks.options()).view({-1, 1, 1});
  const at::Tensor probabilities = log_probs.exp();
  const auto sum_per_class = [](const at::Tensor& values) { return values.sum({0, 2, 3}).to(at::kDouble); };
  const at::Tensor losses =
      focal_gamma == 0 ? log_probs
                       : log_probs * (1 - probabilities).clamp_min(min_focal_complement).pow(focal_gamma);
  return at::stack({-sum_per_class(losses * one_hot), sum_per_class(probabilities * one_hot),
                    sum_per_class(probabilities * (labels < logits.size(1))), sum_per_class(one_hot)});
}

at::Tensor compute_class_sums(const Kernels& kernels, const at::Tensor& logits, const at::Tensor& masks,
                              double focal_gamma) {
  TORCH_CHECK(logits.dim() == 4 && masks.dim() == 3 && logits.size(0) == masks.size(0), "logits ",
              logits.sizes(), " do not match masks ", masks.sizes());
  const GpuKernels* gpu_kernels = kernels.get_gpu_kernels();
  if (gpu_kernels != nullptr ? focal_gamma > 0 : !logits.is_cpu())
    return compute_class_sums_unfused(logits, masks, focal_gamma);
  const NoAutocastGuard no_autocast;
  const at::Tensor nhwc_logits = no_autocast(logits).permute({0, 2, 3, 1}).contiguous();
  // The conversion wraps, so the kernels read the original labels as unsigned.
  const at::Tensor labels = masks.to(at::kShort).contiguous();
  return gpu_kernels != nullptr ? GpuClassSumFunction::apply(nhwc_logits, labels, gpu_kernels)
                                : ClassSumFunction::apply(nhwc_logits, labels, focal_gamma);
}

}  // namespace headrace
