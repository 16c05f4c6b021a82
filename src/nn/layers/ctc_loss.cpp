#include "nn/layers/ctc_loss.hpp"

#include "distributed/torch_pch.hpp"
#include "nn/kernels/tensor_utils.hpp"

namespace headrace {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct CtcLossFunction : torch::autograd::Function<CtcLossFunction> {
  using SavedState = std::pair<const Kernels*, CtcArgs>;

  static at::Tensor forward(AutogradContext* context, const at::Tensor& log_probs, const at::Tensor& targets,
                            const at::Tensor& input_lengths, const Kernels* kernels) {
    const at::Tensor log_alpha =
        log_probs.new_empty({log_probs.size(1), log_probs.size(0), 2 * targets.size(1) + 1});
    at::Tensor losses = log_probs.new_empty({log_probs.size(1)});
    const CtcArgs args{.dtype = get_kernel_dtype(log_probs),
                       .step_count = static_cast<int>(log_probs.size(0)),
                       .sequence_count = static_cast<int>(log_probs.size(1)),
                       .class_count = static_cast<int>(log_probs.size(2)),
                       .max_target_length = static_cast<int>(targets.size(1)),
                       .log_probs = log_probs.data_ptr(),
                       .targets = targets.data_ptr<int64_t>(),
                       .input_lengths = input_lengths.data_ptr<int64_t>(),
                       .log_alpha = log_alpha.data_ptr(),
                       .losses = losses.data_ptr()};
    kernels->ctc_forward(args);
    context->save_for_backward({log_probs, log_alpha, targets, input_lengths});
    SavedValue<SavedState>::save(context, {kernels, args});
    return losses;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    auto [kernels, args] = SavedValue<SavedState>::load(context);
    // The saved tensors keep the pointers in `args` valid.
    const variable_list saved_tensors = context->get_saved_variables();
    const at::Tensor loss_gradients = gradients[0].contiguous();
    const at::Tensor log_prob_gradients = at::zeros_like(saved_tensors[0]);
    const at::Tensor log_beta = at::empty_like(saved_tensors[1]);
    args.log_beta = log_beta.data_ptr();
    args.loss_gradients = loss_gradients.data_ptr();
    args.log_prob_gradients = log_prob_gradients.data_ptr();
    kernels->ctc_backward(args);
    return {log_prob_gradients, {}, {}, {}};
  }
};

}  // namespace

at::Tensor compute_ctc_loss(const Kernels& kernels, const at::Tensor& log_probs, const at::Tensor& targets,
                            const at::Tensor& input_lengths) {
  // The kernels take raw pointers and do not validate them.
  TORCH_CHECK(log_probs.dim() == 3 && log_probs.element_size() >= 4 && targets.dim() == 2 &&
                  targets.size(0) == log_probs.size(1) && input_lengths.numel() == log_probs.size(1) &&
                  targets.device() == log_probs.device() && input_lengths.device() == log_probs.device(),
              "the CTC loss received incompatible log_probs ", log_probs.toString(), log_probs.sizes(),
              ", targets ", targets.toString(), targets.sizes(), " and input_lengths ",
              input_lengths.toString(), input_lengths.sizes());
  return CtcLossFunction::apply(log_probs.contiguous(), targets.contiguous(), input_lengths.contiguous(),
                                &kernels);
}

}  // namespace headrace
