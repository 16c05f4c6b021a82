#pragma once

#include "tasks/task.hpp"
#include "train/config/engine_config.hpp"
#include "train/engine/accelerator.hpp"
#include "train/engine/run_info.hpp"

namespace headrace {

/// Holds one rank's device, precision and collectives.
class DeviceContext {
 public:
  /// Collective. Changes LibTorch's settings for the whole process, unless that is the user's.
  DeviceContext(const DeviceOptions& options, const RunInfo& run_info, const ProcessGroup& group);

  at::Device device() const { return device_; }
  /// Returns the dtype of activations.
  at::ScalarType compute_dtype() const { return compute_dtype_; }
  at::ScalarType get_weight_dtype() const { return at::promote_types(compute_dtype_, at::kFloat); }
  Collectives& collectives() { return collectives_; }
  /// With NCCL, gradient buckets have a dedicated communicator, so that the small all-reduces of batch norm
  /// do not queue behind them.
  Collectives& gradient_collectives() { return gradient_collectives_; }
  LayerContext get_layer_context() {
    return {accelerator_ ? &accelerator_->kernels() : &get_cpu_kernels(), &collectives_, sync_batch_norm_,
            &stochastic_depth_};
  }
  StochasticDepthSampler& stochastic_depth() { return stochastic_depth_; }
  /// Returns the accelerator that captures steps as CUDA graphs, or null if graphs are disabled.
  Accelerator* get_graph_accelerator() const { return uses_graphs_ ? accelerator_.get() : nullptr; }
  /// Returns the GPU memory statistics, which are zero on the CPU.
  GpuMemory get_gpu_memory() const { return accelerator_ ? accelerator_->get_memory() : GpuMemory(); }
  const ProcessGroup& group() const { return group_; }
  /// Returns the selected device, precision and backend, and the library versions.
  const ConfigNode& description() const { return description_; }

 private:
  void initialize_gpu_collectives(const CudaOptions& options, const ProcessGroup& group);

  ProcessGroup group_;
  std::unique_ptr<Accelerator> accelerator_;
  at::Device device_ = at::kCPU;
  at::ScalarType compute_dtype_;
  Collectives collectives_;
  Collectives gradient_collectives_;
  StochasticDepthSampler stochastic_depth_;
  bool sync_batch_norm_;
  bool uses_graphs_ = false;
  ConfigNode description_;
};

}  // namespace headrace
