#pragma once

#include "nn/kernels/kernels.hpp"

namespace headrace {

/// Implements `Kernels::ctc_forward`, or `Kernels::ctc_backward` if `is_backward` is true.
void run_ctc(const CtcArgs& args, bool is_backward);

}  // namespace headrace
