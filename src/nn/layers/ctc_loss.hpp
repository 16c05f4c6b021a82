#pragma once

#include "nn/layers/layers.hpp"

namespace headrace {

/// Returns the CTC loss [N]: the negative log-likelihood of each sequence's targets, or 0 if the sequence is
/// too short for them. `log_probs` is float32 or float64 [T, N, class_count], with the blank at index 0.
/// `targets` is int64 [N, L], zero-padded. `input_lengths` is int64 [N], and is clamped to [0, T]. All
/// tensors must be on one device. Unlike LibTorch's `ctc_loss`, it does not synchronize with the host, and
/// its gradient is deterministic.
at::Tensor compute_ctc_loss(const Kernels& kernels, const at::Tensor& log_probs, const at::Tensor& targets,
                            const at::Tensor& input_lengths);

}  // namespace headrace
