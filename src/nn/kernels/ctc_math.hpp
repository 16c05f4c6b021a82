#pragma once

// This header holds the connectionist temporal classification (CTC) recursion that the CPU and CUDA kernels
// share. A sequence's states are its target labels, with a blank before, between and after them.

#include "nn/kernels/batch_norm_math.hpp"

namespace headrace {

/// Computes the forward (alpha) recursion of one sequence, or the beta recursion if `is_backward` is true.
template <class Real>
class CtcSequence {
 public:
  HEADRACE_HOST_DEVICE CtcSequence(const CtcArgs& args, int sequence_index, bool is_backward)
      : args_(args),
        sequence_index_(sequence_index),
        is_backward_(is_backward),
        targets_(args.targets + int64_t{sequence_index} * args.max_target_length) {
    const int64_t input_length = args.input_lengths[sequence_index];
    step_count = input_length < 0                 ? 0
                 : input_length > args.step_count ? args.step_count
                                                  : static_cast<int>(input_length);
    while (state_count / 2 < args.max_target_length && targets_[state_count / 2] != 0) state_count += 2;
  }

  /// Computes one entry of `log_alpha` or `log_beta` from the previous iteration. `iteration` and
  /// `state_offset` count from the start of the recursion, which is the sequence's end for `log_beta`.
  HEADRACE_HOST_DEVICE void update_state(int iteration, int state_offset) const {
    const int step = is_backward_ ? step_count - 1 - iteration : iteration;
    const int state = is_backward_ ? state_count - 1 - state_offset : state_offset;
    const int previous_offset = is_backward_ ? 1 : -1;
    Real log_sum = state_offset < 2 ? 0 : log_zero;
    if (iteration > 0) {
      const Real* previous_row = get_table_row(is_backward_, step + previous_offset) + state;
      // A blank may be skipped only between two labels that differ.
      const bool can_skip_blank =
          state_offset >= 2 && get_label(state) != get_label(state + 2 * previous_offset);
      log_sum = log_sum_exp(previous_row[0], state_offset >= 1 ? previous_row[previous_offset] : log_zero,
                            can_skip_blank ? previous_row[2 * previous_offset] : log_zero);
    }
    get_table_row(is_backward_, step)[state] =
        log_sum + static_cast<const Real*>(args_.log_probs)[get_log_prob_index(step, state)];
  }

  /// Writes the sequence's loss, or 0 if no alignment exists. It requires `log_alpha`.
  HEADRACE_HOST_DEVICE void store_loss() const {
    const Real log_likelihood = compute_log_likelihood();
    static_cast<Real*>(args_.losses)[sequence_index_] = log_likelihood == log_zero ? 0 : -log_likelihood;
  }

  /// Accumulates the gradients at `step`, and requires `log_alpha` and `log_beta`. A class's gradient is the
  /// negative posterior probability of the alignments that emit it at `step`.
  HEADRACE_HOST_DEVICE void accumulate_gradients(int step) const {
    const Real log_likelihood = compute_log_likelihood();
    if (log_likelihood == log_zero) return;
    const Real loss_gradient = static_cast<const Real*>(args_.loss_gradients)[sequence_index_];
    for (int state = 0; state < state_count; ++state) {
      const Real log_alpha_beta = get_table_row(false, step)[state] + get_table_row(true, step)[state];
      if (log_alpha_beta == log_zero) continue;
      const int64_t index = get_log_prob_index(step, state);
      static_cast<Real*>(args_.log_prob_gradients)[index] -=
          loss_gradient *
          std::exp(log_alpha_beta - static_cast<const Real*>(args_.log_probs)[index] - log_likelihood);
    }
  }

  int step_count;
  int state_count = 1;

 private:
  static constexpr Real log_zero = -INFINITY;

  /// Returns log(exp(a) + exp(b) + exp(c)). A NaN in `a` propagates to the result.
  static HEADRACE_HOST_DEVICE Real log_sum_exp(Real a, Real b, Real c) {
    const Real pair_max = b > a ? b : a;
    const Real maximum = c > pair_max ? c : pair_max;
    if (maximum == log_zero) return log_zero;
    return maximum + std::log1p(std::exp((b > a ? a : b) - maximum) +
                                std::exp((c > pair_max ? pair_max : c) - maximum));
  }

  HEADRACE_HOST_DEVICE int64_t get_label(int state) const { return state % 2 == 0 ? 0 : targets_[state / 2]; }
  HEADRACE_HOST_DEVICE int64_t get_log_prob_index(int step, int state) const {
    return (int64_t{step} * args_.sequence_count + sequence_index_) * args_.class_count + get_label(state);
  }
  HEADRACE_HOST_DEVICE Real* get_table_row(bool is_backward, int step) const {
    return static_cast<Real*>(is_backward ? args_.log_beta : args_.log_alpha) +
           (int64_t{sequence_index_} * args_.step_count + step) * (2 * args_.max_target_length + 1);
  }
  /// Returns the log-probability of all alignments of the target sequence.
  HEADRACE_HOST_DEVICE Real compute_log_likelihood() const {
    if (step_count == 0) return log_zero;
    const Real* last_state = get_table_row(false, step_count - 1) + state_count - 1;
    return log_sum_exp(last_state[0], state_count > 1 ? last_state[-1] : log_zero, log_zero);
  }

  const CtcArgs& args_;
  int sequence_index_;
  bool is_backward_;
  const int64_t* targets_;
};

}  // namespace headrace
