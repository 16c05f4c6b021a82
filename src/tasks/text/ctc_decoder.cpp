#include "tasks/text/ctc_decoder.hpp"

#include "core/error.hpp"
#include "distributed/torch_pch.hpp"
#include "nn/layers/ctc_loss.hpp"
#include "tasks/text/ctc_tokenizer.hpp"

namespace headrace {

at::Tensor pad_label_sequences(const std::vector<LabelSequence>& sequences) {
  int64_t max_length = 0;
  for (const LabelSequence& labels : sequences) max_length = std::max(max_length, std::ssize(labels));
  const at::Tensor padded_sequences = at::zeros({std::ssize(sequences), max_length}, at::kLong);
  for (int64_t row = 0; row < std::ssize(sequences); ++row)
    std::ranges::copy(sequences[row], padded_sequences.data_ptr<int64_t>() + row * max_length);
  return padded_sequences.t();
}

void validate_sequence_length(int64_t length, int64_t step_count) {
  if (length < 0 || length > step_count)
    fail_input(
        "the model returns a length of {} for a line with {} steps; return lengths from 0 to the step count",
        length, step_count);
}

CtcOutput::CtcOutput(const Kernels& kernels, const SequenceFeatures& logits)
    : kernels_(kernels), lengths_(logits.lengths) {
  const NoAutocastGuard no_autocast;
  log_probs_ = no_autocast(logits.values).log_softmax(2);
}

at::Tensor CtcOutput::compute_losses(const at::Tensor& targets) const {
  return compute_ctc_loss(kernels_, log_probs_, targets.t(), lengths_);
}

std::vector<LabelSequence> CtcOutput::decode_greedy() const {
  const at::Tensor paths = log_probs_.argmax(2).t().cpu().contiguous();
  const at::Tensor lengths = lengths_.cpu();
  std::vector<LabelSequence> sequences;
  for (int64_t row = 0; row < paths.size(0); ++row) {
    const auto length = lengths[row].item<int64_t>();
    validate_sequence_length(length, get_step_count());
    sequences.push_back(collapse_ctc_path(std::span(paths[row].data_ptr<int64_t>(), length)));
  }
  return sequences;
}

}  // namespace headrace
