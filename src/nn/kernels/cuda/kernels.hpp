#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "nn/kernels/kernels.hpp"

namespace headrace {

/// Returns the kernels for the current device. Each call runs on the stream that `get_current_stream` returns
/// at that time.
std::unique_ptr<Kernels> make_cuda_kernels(cudaStream_t (*get_current_stream)());

}  // namespace headrace
