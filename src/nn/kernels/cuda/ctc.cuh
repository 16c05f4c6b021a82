#pragma once

#include "nn/kernels/ctc_math.hpp"

namespace headrace {

constexpr int ctc_block_size = 256;

/// Each block processes one sequence, and its threads divide the states of each time step.
template <class Real, bool IsBackward>
__global__ void __launch_bounds__(ctc_block_size) ctc_kernel(const CtcArgs args) {
  const CtcSequence<Real> sequence(args, blockIdx.x, IsBackward);
  for (int iteration = 0; iteration < sequence.step_count; ++iteration) {
    for (int state_offset = threadIdx.x; state_offset < sequence.state_count; state_offset += blockDim.x)
      sequence.update_state(iteration, state_offset);
    __syncthreads();
  }
  if (IsBackward) {
    for (int step = threadIdx.x; step < sequence.step_count; step += blockDim.x)
      sequence.accumulate_gradients(step);
  } else if (threadIdx.x == 0) {
    sequence.store_loss();
  }
}

}  // namespace headrace
