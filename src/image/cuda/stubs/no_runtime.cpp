// This stub replaces runtime/cuda_device.cpp in a build without CUDA.

#include "core/error.hpp"
#include "image/cuda/device_api.hpp"

std::shared_ptr<headrace::cuda::Gpu> headrace::cuda::open_gpu(int index) {
  fail_input(
      "GPU {} cannot be used: this build has no CUDA; build with nvcc on the PATH, or use the device cpu",
      index);
}
