#include "tasks/text/length_checker.hpp"

#include <fmt/format.h>

#include "data/loader/loader.hpp"
#include "distributed/torch_pch.hpp"

namespace headrace {

void CtcLengthChecker::begin_batch(const Inputs& inputs, bool is_training) {
  save_latest_step_counts();
  PendingBatch& pending_batch = pending_batches_.emplace_back(is_training);
  for (const int64_t batch_index : inputs.batch_indices)
    pending_batch.sample_indices.push_back(inputs.batch->indices.get_data<int64_t>()[batch_index]);
}

at::Tensor CtcLengthChecker::count_too_short_lines(const CtcOutput& output, const at::Tensor& targets) {
  // Repeated labels need a blank between them.
  const at::Tensor next_labels = targets.slice(0, 1);
  const at::Tensor required_lengths =
      (targets > 0).sum(0) + (next_labels == targets.slice(0, 0, -1)).logical_and(next_labels > 0).sum(0);
  const at::Tensor step_counts = at::stack(
      {output.lengths(), required_lengths, at::full_like(required_lengths, output.get_step_count())}, 1);
  if (!pending_batches_.back().is_training) {
    pending_batches_.back().step_counts = step_counts;
  } else {
    // The first step, which allocates the tensor, is never captured in a CUDA graph.
    latest_step_counts_ =
        latest_step_counts_.defined() ? latest_step_counts_.copy_(step_counts) : step_counts;
  }
  return (required_lengths > output.lengths()).sum();
}

void CtcLengthChecker::save_latest_step_counts() {
  if (!pending_batches_.empty() && !pending_batches_.back().step_counts.defined())
    pending_batches_.back().step_counts = latest_step_counts_.clone();
}

std::vector<SampleWarning> CtcLengthChecker::take_warnings() {
  if (pending_batches_.empty()) return {};
  save_latest_step_counts();
  std::vector<at::Tensor> batch_step_counts;
  std::ranges::transform(pending_batches_, std::back_inserter(batch_step_counts), &PendingBatch::step_counts);
  const at::Tensor all_step_counts = at::cat(batch_step_counts).cpu();
  const auto* row = static_cast<const std::array<int64_t, 3>*>(all_step_counts.data_ptr());
  std::vector<SampleWarning> warnings;
  for (const PendingBatch& pending_batch : std::exchange(pending_batches_, {})) {
    for (const int64_t sample_index : pending_batch.sample_indices) {
      const auto [length, required_length, step_count] = *row++;
      validate_sequence_length(length, step_count);
      if (required_length <= length) continue;
      warnings.push_back(
          {pending_batch.is_training, sample_index,
           fmt::format(
               "the line is too short for its text, which needs {} steps, and adds nothing to the loss; "
               "check the text, or resize to a greater height",
               required_length)});
    }
  }
  return warnings;
}

}  // namespace headrace
