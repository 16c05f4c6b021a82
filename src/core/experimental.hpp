#pragma once

#include <cstdlib>
#include <string_view>

namespace headrace {

/// Returns whether HEADRACE_EXPERIMENTAL_CUDA=1 enables the optimizations that have not run on a real GPU.
/// docs/gpu.md lists them.
inline bool is_experimental_cuda_enabled() {
  const char* value = std::getenv("HEADRACE_EXPERIMENTAL_CUDA");
  return value != nullptr && std::string_view(value) == "1";
}

}  // namespace headrace
