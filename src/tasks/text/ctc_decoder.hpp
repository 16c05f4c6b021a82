#pragma once

#include "nn/backbones/crnn.hpp"

namespace headrace {

using LabelSequence = std::vector<int64_t>;

/// Returns int64 [max_length, N] on the host, with one zero-padded column per sequence.
at::Tensor pad_label_sequences(const std::vector<LabelSequence>& sequences);

/// Throws InputError unless `length`, which a model has returned, is in [0, step_count].
void validate_sequence_length(int64_t length, int64_t step_count);

/// A model's log-probabilities and sequence lengths for a batch of text lines.
class CtcOutput {
 public:
  CtcOutput(const Kernels& kernels, const SequenceFeatures& logits);

  int64_t get_step_count() const { return log_probs_.size(0); }
  /// Returns the number of valid time steps of each sequence, as int64 [N].
  const at::Tensor& lengths() const { return lengths_; }
  /// Returns each sequence's CTC loss. `targets` is a result of `pad_label_sequences`, on the device.
  at::Tensor compute_losses(const at::Tensor& targets) const;
  /// Returns the best-path decoding of each sequence. Synchronizes with the device.
  std::vector<LabelSequence> decode_greedy() const;

 private:
  const Kernels& kernels_;
  at::Tensor log_probs_;  ///< [T, N, classes]
  at::Tensor lengths_;
};

}  // namespace headrace
