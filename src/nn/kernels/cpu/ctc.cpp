#include "nn/kernels/cpu/ctc.hpp"

#include "nn/kernels/ctc_math.hpp"

namespace headrace {
namespace {

template <class Real>
void run_ctc_sequence(const CtcArgs& args, int sequence_index, bool is_backward) {
  const CtcSequence<Real> sequence(args, sequence_index, is_backward);
  for (int iteration = 0; iteration < sequence.step_count; ++iteration) {
    for (int state_offset = 0; state_offset < sequence.state_count; ++state_offset)
      sequence.update_state(iteration, state_offset);
  }
  if (!is_backward) return sequence.store_loss();
  for (int step = 0; step < sequence.step_count; ++step) sequence.accumulate_gradients(step);
}

}  // namespace

void run_ctc(const CtcArgs& args, bool is_backward) {
#pragma omp parallel for schedule(dynamic)
  for (int sequence_index = 0; sequence_index < args.sequence_count; ++sequence_index)
    (args.dtype == KernelDType::float64 ? run_ctc_sequence<double>
                                        : run_ctc_sequence<float>)(args, sequence_index, is_backward);
}

}  // namespace headrace
