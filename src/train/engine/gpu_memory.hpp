#pragma once

#include <cstdint>

namespace headrace {

/// The GPU memory of LibTorch's allocator in this process.
struct GpuMemory {
  int64_t peak_bytes = 0;      ///< The peak allocation by tensors since the accelerator was opened.
  int64_t reserved_bytes = 0;  ///< The current reservation, including the cache and the graph pools.
  int64_t usable_bytes = 0;    ///< `reserved_bytes` plus the GPU's free memory.
};

}  // namespace headrace
