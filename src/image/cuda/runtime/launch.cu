#include "image/cuda/jpeg/kernels.hpp"
#include "image/cuda/kernel.hpp"
#include "image/cuda/runtime/launch.hpp"

namespace headrace::cuda {
namespace {

// Three blocks per multiprocessor hide the latency of the pixel loads.
__global__ void __launch_bounds__(threads_per_block, 3)
    run_pass_kernel(const KernelBuffers buffers, const KernelLaunch launch) {
  run_thread(buffers, launch, static_cast<int>(blockIdx.x), static_cast<int>(threadIdx.x));
}

template <class Kernel>
__global__ void __launch_bounds__(Kernel::thread_count) run_jpeg_kernel(const JpegBatch batch) {
  __shared__ typename Kernel::Shared shared;
  Kernel::run(batch, static_cast<int>(blockIdx.x), shared);
}

}  // namespace

cudaError_t launch_jpeg_batch(const JpegBatch& batch, cudaStream_t stream) {
  cudaError_t status = cudaSuccess;
  void* arguments[] = {const_cast<JpegBatch*>(&batch)};
  launch_jpeg_kernels(batch, [&](auto kernel, int block_count) {
    using Kernel = decltype(kernel);
    if (status == cudaSuccess && block_count > 0)
      status =
          cudaLaunchKernel(run_jpeg_kernel<Kernel>, block_count, Kernel::thread_count, arguments, 0, stream);
  });
  return status;
}

cudaError_t launch_pass_kernel(const KernelBuffers& buffers, const KernelLaunch& launch,
                               cudaStream_t stream) {
  void* arguments[] = {const_cast<KernelBuffers*>(&buffers), const_cast<KernelLaunch*>(&launch)};
  return cudaLaunchKernel(run_pass_kernel, launch.pass_count * launch.blocks_per_pass, threads_per_block,
                          arguments, 0, stream);
}

cudaError_t load_kernel() {
  cudaFuncAttributes attributes;
  return cudaFuncGetAttributes(&attributes, run_pass_kernel);
}

}  // namespace headrace::cuda
