#pragma once

#include "image/cuda/jpeg/entropy.hpp"
#include "image/cuda/jpeg/reconstruction.hpp"

namespace headrace::cuda {

/// Calls `launch(Kernel{}, block_count)` for each kernel of a batch, in order. `block_count` may be 0.
template <class Launch>
void launch_jpeg_kernels(const JpegBatch& batch, Launch launch) {
  launch(BuildLookupKernel{}, 4 * batch.image_count);
  launch(SynchronizeKernel<false>{}, batch.chunk_groups.count);
  // The second repair launch has work only if an entire group failed to synchronize. An image that needs more
  // repair launches gets its failure flag set.
  for (int repair_index = 0; repair_index < 2; ++repair_index)
    launch(SynchronizeKernel<true>{}, batch.chunk_groups.count);
  launch(PrefixSumKernel{}, batch.image_count);
  launch(LocateBlocksKernel{}, batch.chunk_groups.count);
  launch(IdctKernel{}, batch.block_groups.count);
  launch(ConvertColorKernel{}, batch.pixel_groups.count);
}

}  // namespace headrace::cuda
