#pragma once

#include <functional>
#include <memory>
#include <string>

#include "distributed/process_group.hpp"
#include "nn/kernels/kernels.hpp"
#include "train/engine/gpu_memory.hpp"

namespace headrace {

/// Wraps the parts of LibTorch that need the CUDA libraries, for one GPU. During its lifetime, the
/// constructing thread's current device is that GPU and its current stream is a dedicated one.
class Accelerator {
 public:
  struct DeviceProperties {
    std::string name;
    std::string uuid;            ///< Raw bytes that are unique to the GPU.
    std::string driver_version;  ///< The CUDA version that the driver supports.
    bool has_bfloat16 = false;
  };

  virtual ~Accelerator() = default;

  virtual DeviceProperties get_properties() const = 0;
  virtual GpuMemory get_memory() const = 0;
  virtual const Kernels& kernels() const = 0;
  /// Collective. Creates a new NCCL communicator, which lives as long as this object. `store` is null for a
  /// single process.
  virtual c10::intrusive_ptr<c10d::Backend> create_communicator(
      const ProcessGroupOptions& group_options, const c10::intrusive_ptr<c10d::Store>& store) = 0;
  /// Captures the kernels that `function` launches as a CUDA graph, without running them. Returns a function
  /// that owns and replays the graph. It must be destroyed before this object, because NCCL's shutdown waits
  /// for graphs that contain its kernels. All graphs share a memory pool, so outputs must be written to
  /// tensors that were allocated before the capture.
  virtual std::function<void()> capture_graph(const std::function<void()>& function) = 0;
};

/// Returns whether this node has the NVIDIA driver and CUDA_VISIBLE_DEVICES does not hide all GPUs.
bool is_gpu_present();
/// Returns the number of visible GPUs, which is at least 1. Throws Error with the cause if none is usable.
int count_gpus();
/// Loads libheadrace_gpu.so from the executable's directory and opens a GPU. Throws Error with the cause.
/// Call it before any convolution or backward pass, at which LibTorch caches whether CUDA is available.
std::unique_ptr<Accelerator> open_accelerator(int device_index);

}  // namespace headrace

/// The entry point of libheadrace_gpu.so. The caller owns the result.
extern "C" headrace::Accelerator* headrace_open_accelerator(int device_index);
