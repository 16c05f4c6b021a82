#pragma once

#include "image/cuda/device_api.hpp"

namespace headrace::cuda {

/// Recycles the device memory of batches. It is thread-safe, and its arrays may outlive it.
class BatchPool {
 public:
  BatchPool(std::shared_ptr<Gpu> gpu, Device device);

  /// Returns an uninitialized array. The pool retains at most `max_free_blocks` unused blocks.
  Array acquire_array(DType dtype, std::vector<int64_t> shape, size_t max_free_blocks);

 private:
  struct Block;
  struct FreeList;

  std::shared_ptr<Gpu> gpu_;
  Device device_;
  std::shared_ptr<FreeList> free_list_;
};

}  // namespace headrace::cuda
