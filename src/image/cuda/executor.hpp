#pragma once

#include "core/experimental.hpp"
#include "image/cuda/device_api.hpp"
#include "image/executor.hpp"

namespace headrace::cuda {

/// Performance parameters of the CUDA executor. Only `uses_jpeg_kernels` affects pixel values.
struct ExecutorTuning {
  int stream_count = 2;  ///< The number of batches in flight, so that uploads and kernels overlap.
  size_t scratch_bytes = size_t{128} << 20;
  /// A batch whose decoded JPEGs need more device memory than this is split into sub-batches.
  size_t jpeg_workspace_bytes = size_t{512} << 20;
  size_t pinned_block_bytes = size_t{8} << 20;
  bool uses_jpeg_kernels = is_experimental_cuda_enabled();  ///< If false, nvJPEG is used.
};

/// Creates an executor that runs on `gpu`. Its writers fill pinned memory on the calling threads, and
/// `BatchWriter::finish_batch` enqueues the device operations and waits for them.
std::unique_ptr<Executor> make_executor(const ExecutorOptions& options, std::shared_ptr<Gpu> gpu,
                                        const ExecutorTuning& tuning = {});

}  // namespace headrace::cuda
