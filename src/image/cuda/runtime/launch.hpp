#pragma once

#include <cuda_runtime_api.h>

#include "image/cuda/jpeg/batch.hpp"
#include "image/cuda/pass.hpp"

namespace headrace::cuda {

cudaError_t launch_pass_kernel(const KernelBuffers& buffers, const KernelLaunch& launch, cudaStream_t stream);
cudaError_t launch_jpeg_batch(const JpegBatch& batch, cudaStream_t stream);

/// Loads the transform kernel. Fails if this build has no code for the current device's architecture.
cudaError_t load_kernel();

}  // namespace headrace::cuda
