#pragma once

#include "nn/kernels/kernels.hpp"

namespace headrace {

/// Runs the pixel loop of `Kernels::max_pool_forward`, or that of `Kernels::batch_norm_max_pool_backward` if
/// `is_backward` is true.
void run_max_pool(const BatchNormArgs& args, const MaxPoolArgs& pool_args, bool is_backward);

}  // namespace headrace
