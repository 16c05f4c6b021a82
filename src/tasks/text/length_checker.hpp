#pragma once

#include "tasks/task.hpp"
#include "tasks/text/ctc_decoder.hpp"

namespace headrace {

/// Finds the text lines that have too few time steps for their CTC targets. The lengths stay on the device
/// until `take_warnings`, so that a training step does not synchronize.
class CtcLengthChecker {
 public:
  /// Records the batch's sample indices. Call it before each forward pass, outside the CUDA graph.
  void begin_batch(const Inputs& inputs, bool is_training);
  /// Returns the number of lines that are too short. Call it within the forward pass. `targets` is a result
  /// of `pad_label_sequences`, on the device.
  at::Tensor count_too_short_lines(const CtcOutput& output, const at::Tensor& targets);
  /// Returns and clears the warnings. Synchronizes with the device. Throws InputError for a length that is
  /// out of range.
  std::vector<SampleWarning> take_warnings();

 private:
  struct PendingBatch {
    bool is_training;
    std::vector<int64_t> sample_indices;
    at::Tensor step_counts;  ///< int64 [N, 3]: each line's available, required and padded step counts.
  };

  void save_latest_step_counts();

  std::vector<PendingBatch> pending_batches_;
  /// The `step_counts` of the latest training step, at a fixed address, as a CUDA graph requires.
  at::Tensor latest_step_counts_;
};

}  // namespace headrace
