#include "train/engine/accelerator.hpp"

#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/CUDAGraph.h>

#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

// Later versions of LibTorch have replaced their NCCL backend.
#if __has_include(<torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>)
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
using NcclBackend = c10d::ProcessGroupNCCL;
#else
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>
using NcclBackend = c10d::nccl2::ProcessGroupNCCL;
#endif

#include "core/experimental.hpp"
#include "distributed/torch_pch.hpp"
#include "nn/kernels/cuda/kernels.hpp"

namespace headrace {
namespace {

class CudaAccelerator : public Accelerator {
 public:
  explicit CudaAccelerator(c10::DeviceIndex device_index)
      // The default stream cannot be captured, and would synchronize with the loader's streams. A high
      // priority schedules the model's kernels before the loader's.
      : stream_guard_(
            c10::cuda::getStreamFromPool(/*isHighPriority=*/is_experimental_cuda_enabled(), device_index)),
        kernels_(make_cuda_kernels([] { return c10::cuda::getCurrentCUDAStream().stream(); })) {
    // An earlier accelerator of this process may have cached memory for another stream.
    c10::cuda::CUDACachingAllocator::emptyCache();
    c10::cuda::CUDACachingAllocator::resetPeakStats(device_index);
  }

  CudaAccelerator(const CudaAccelerator&) = delete;
  CudaAccelerator& operator=(const CudaAccelerator&) = delete;

  ~CudaAccelerator() override {
    // A graceful shutdown waits for ranks that may have exited.
    for (const auto& communicator : communicators_)
      std::uncaught_exceptions() > 0 ? communicator->abort() : communicator->shutdown();
  }

  DeviceProperties get_properties() const override {
    const cudaDeviceProp& properties = *at::cuda::getCurrentDeviceProperties();
    int driver_version = 0;
    C10_CUDA_CHECK(cudaDriverGetVersion(&driver_version));
    return {properties.name, std::string(properties.uuid.bytes, sizeof(properties.uuid.bytes)),
            c10::str(driver_version / 1000, '.', driver_version % 1000 / 10), properties.major >= 8};
  }

  GpuMemory get_memory() const override {
    const auto statistics =
        c10::cuda::CUDACachingAllocator::getDeviceStats(stream_guard_.current_device().index());
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    C10_CUDA_CHECK(cudaMemGetInfo(&free_bytes, &total_bytes));
    // The first entry of each statistic covers all pools.
    const int64_t reserved_bytes = statistics.reserved_bytes[0].current;
    return {statistics.allocated_bytes[0].peak, reserved_bytes,
            reserved_bytes + static_cast<int64_t>(free_bytes)};
  }

  const Kernels& kernels() const override { return *kernels_; }

  c10::intrusive_ptr<c10d::Backend> create_communicator(
      const ProcessGroupOptions& group_options, const c10::intrusive_ptr<c10d::Store>& store) override {
    if (group_options.address == ProcessGroupOptions().address)
      setenv("NCCL_SOCKET_IFNAME", "lo", /*replace=*/0);
    const auto options = NcclBackend::Options::create();
    options->timeout = group_options.timeout;
    const auto prefix_store = c10::make_intrusive<c10d::PrefixStore>(
        c10::str("nccl", communicators_.size()),
        store ? store : c10::intrusive_ptr<c10d::Store>(c10::make_intrusive<c10d::HashStore>()));
    return communicators_.emplace_back(c10::make_intrusive<NcclBackend>(prefix_store, group_options.rank,
                                                                        group_options.world_size, options));
  }

  std::function<void()> capture_graph(const std::function<void()>& function) override {
    // Graphs allocate from a private pool, so release the memory that the eager steps have cached.
    stream_guard_.current_stream().synchronize();
    c10::cuda::CUDACachingAllocator::emptyCache();
    const auto graph = std::make_shared<at::cuda::CUDAGraph>();
    // The loader's threads continue to call CUDA during the capture.
    graph->capture_begin(graph_pool_, cudaStreamCaptureModeThreadLocal);
    try {
      function();
    } catch (...) {
      graph->capture_end();
      throw;
    }
    graph->capture_end();
    return [graph] { graph->replay(); };
  }

 private:
  c10::cuda::CUDAStreamGuard stream_guard_;
  std::unique_ptr<Kernels> kernels_;
  std::vector<c10::intrusive_ptr<NcclBackend>> communicators_;
  c10::MempoolId_t graph_pool_ = at::cuda::graph_pool_handle();
};

}  // namespace
}  // namespace headrace

headrace::Accelerator* headrace_open_accelerator(int device_index) {
  try {
    at::globalContext().lazyInitDevice(at::kCUDA);
    return new headrace::CudaAccelerator(static_cast<c10::DeviceIndex>(device_index));
  } catch (const c10::Error& error) {
    throw std::runtime_error(error.msg());
  }
}
