#include "nn/kernels/cuda/kernels.hpp"

#include <stdexcept>
#include <string>

#include "nn/kernels/cuda/launch.cuh"

namespace headrace {
namespace {

void check_cuda_status(cudaError_t status) {
  if (status != cudaSuccess)
    throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status));
}

struct StreamLauncher {
  cudaStream_t (*get_current_stream)();

  template <class... Arguments>
  void operator()(void (*kernel)(Arguments...), LaunchConfig config, Arguments... arguments) const {
    if (config.grid.x == 0) return;
    kernel<<<config.grid, config.block, 0, get_current_stream()>>>(arguments...);
    check_cuda_status(cudaGetLastError());
  }
};

}  // namespace

std::unique_ptr<Kernels> make_cuda_kernels(cudaStream_t (*get_current_stream)()) {
  // If this build has no code for the GPU's architecture, fail here instead of in the first step.
  cudaFuncAttributes attributes;
  check_cuda_status(cudaFuncGetAttributes(&attributes, compute_coefficients_kernel<float, false>));
  return std::make_unique<CudaKernels<StreamLauncher>>(StreamLauncher{get_current_stream});
}

}  // namespace headrace
