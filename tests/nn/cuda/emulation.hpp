#pragma once

#include <cstdlib>

#include "nn/kernels/kernels.hpp"

namespace headrace {

/// Returns the CUDA kernels, compiled for the host and operating on host memory. They let tests check
/// indexing and barriers without a GPU.
const Kernels& get_emulated_cuda_kernels();

/// Sets HEADRACE_EXPERIMENTAL_CUDA=1 for its lifetime, unless the variable is already set.
class ExperimentalCudaGuard {
 public:
  ExperimentalCudaGuard() { setenv(variable_name, "1", /*replace=*/0); }
  ExperimentalCudaGuard(const ExperimentalCudaGuard&) = delete;
  ExperimentalCudaGuard& operator=(const ExperimentalCudaGuard&) = delete;
  ~ExperimentalCudaGuard() {
    if (!was_set_) unsetenv(variable_name);
  }

 private:
  static constexpr const char* variable_name = "HEADRACE_EXPERIMENTAL_CUDA";
  bool was_set_ = std::getenv(variable_name) != nullptr;
};

}  // namespace headrace
