#pragma once

#include "image/array.hpp"

namespace headrace {

/// Recycles the host memory of batches, because faulting in a new page takes longer than writing its pixels.
/// It is thread-safe, and its arrays may outlive it.
class ArrayPool {
 public:
  ArrayPool();

  /// Returns an uninitialized array. When the array is released, the pool retains at most `max_free_blocks`
  /// unused blocks.
  Array acquire_array(DType dtype, std::vector<int64_t> shape, size_t max_free_blocks);

 private:
  struct FreeList;
  std::shared_ptr<FreeList> free_list_;
};

/// Returns a zero-initialized host array that belongs to no pool.
Array make_zero_array(DType dtype, std::vector<int64_t> shape);

}  // namespace headrace
