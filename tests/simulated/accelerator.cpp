// This file defines the accelerator and the Gpu that the trainer and the loader open instead of a real GPU.

#include "train/engine/accelerator.hpp"

#include <mutex>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include "cuda/host_gpu.hpp"
#include "distributed/torch_pch.hpp"
#include "simulated/graph.hpp"

namespace headrace {
namespace simulated {
namespace {

template <class... Pointers>
void convert_to_host_pointers(Pointers*&... pointers) {
  ((pointers = with_device_bit(pointers, false)), ...);
}

BatchNormArgs make_host_args(BatchNormArgs args) {
  convert_to_host_pointers(args.input, args.residual, args.output, args.weight, args.bias, args.running_mean,
                           args.running_variance, args.tracked_batch_count, args.coefficients,
                           args.partial_sums, args.sums, args.output_gradient, args.input_gradient,
                           args.masked_gradient, args.second_output_gradient, args.weight_gradient,
                           args.bias_gradient);
  return args;
}

MaxPoolArgs make_host_args(MaxPoolArgs args) {
  convert_to_host_pointers(args.input, args.pooled_input, args.argmax_indices);
  return args;
}

CtcArgs make_host_args(CtcArgs args) {
  convert_to_host_pointers(args.log_probs, args.targets, args.input_lengths, args.log_alpha, args.losses,
                           args.log_beta, args.loss_gradients, args.log_prob_gradients);
  return args;
}

/// Runs the CPU kernels. nn_tests emulates the CUDA kernels on the host, but that is too slow for training.
class SimulatedKernels : public Kernels {
  template <class... Args>
  static void launch(void (Kernels::*kernel)(const Args&...) const, const Args&... args) {
    Graph::launch([=] { (get_cpu_kernels().*kernel)(make_host_args(args)...); });
  }

  void batch_norm_stats(const BatchNormArgs& args) const override {
    launch(&Kernels::batch_norm_stats, args);
  }
  void batch_norm_forward(const BatchNormArgs& args) const override {
    launch(&Kernels::batch_norm_forward, args);
  }
  void batch_norm_backward_reduce(const BatchNormArgs& args) const override {
    launch(&Kernels::batch_norm_backward_reduce, args);
  }
  void batch_norm_backward(const BatchNormArgs& args) const override {
    launch(&Kernels::batch_norm_backward, args);
  }
  void max_pool_forward(const BatchNormArgs& args, const MaxPoolArgs& pool) const override {
    launch(&Kernels::max_pool_forward, args, pool);
  }
  void batch_norm_max_pool_backward(const BatchNormArgs& args, const MaxPoolArgs& pool) const override {
    launch(&Kernels::batch_norm_max_pool_backward, args, pool);
  }
  void ctc_forward(const CtcArgs& args) const override { launch(&Kernels::ctc_forward, args); }
  void ctc_backward(const CtcArgs& args) const override { launch(&Kernels::ctc_backward, args); }
};

/// Simulates NCCL with Gloo. It accepts only dense device tensors, and supports graph capture.
class SimulatedNccl : public c10d::Backend {
 public:
  explicit SimulatedNccl(ProcessGroup group)
      : Backend(group.rank(), group.size()), group_(std::move(group)) {}

  c10::intrusive_ptr<c10d::Work> allreduce(std::vector<at::Tensor>& tensors,
                                           const c10d::AllreduceOptions& /*options*/) override {
    TORCH_CHECK(tensors.at(0).is_cuda() && tensors[0].is_non_overlapping_and_dense(),
                "NCCL accepts only dense tensors on the GPU");
    if (Graph::capturing() != nullptr) Graph::capturing()->track_tensors(tensors);
    Graph::launch([gloo = group_.get_backend(), alias = std::vector{make_host_alias(tensors[0])}]() mutable {
      if (gloo) gloo->allreduce(alias)->wait();
    });
    return c10::make_intrusive<EnqueuedWork>();
  }

 private:
  struct EnqueuedWork : c10d::Work {
    bool wait(std::chrono::milliseconds /*timeout*/) override { return true; }
  };

  ProcessGroup group_;
};

class SimulatedAccelerator : public Accelerator {
  DeviceProperties get_properties() const override {
    return {"simulated", simulated::current_device.str(), "none", /*has_bfloat16=*/true};
  }
  GpuMemory get_memory() const override {
    const char* capacity_text = std::getenv("SIMULATED_GPU_BYTES");
    return {max_storage_bytes, max_storage_bytes,
            capacity_text != nullptr ? std::stoll(capacity_text) : int64_t{1} << 40};
  }
  const Kernels& kernels() const override { return kernels_; }

  c10::intrusive_ptr<c10d::Backend> create_communicator(
      const ProcessGroupOptions& options, const c10::intrusive_ptr<c10d::Store>& store) override {
    const std::string prefix = c10::str("nccl", communicator_count_++);
    return c10::make_intrusive<SimulatedNccl>(
        store ? ProcessGroup(c10::make_intrusive<c10d::PrefixStore>(prefix, store), options)
              : ProcessGroup());
  }

  std::function<void()> capture_graph(const std::function<void()>& function) override {
    return [graph = std::make_shared<Graph>(function)] { graph->replay(); };
  }

  SimulatedKernels kernels_;
  int communicator_count_ = 0;
};

}  // namespace
}  // namespace simulated

bool is_gpu_present() { return true; }

int count_gpus() { return 3; }

std::unique_ptr<Accelerator> open_accelerator(int device_index) {
  simulated::current_device.set_index(static_cast<at::DeviceIndex>(device_index));
  simulated::max_storage_bytes = 0;
  static std::once_flag registration_flag;
  std::call_once(registration_flag, simulated::register_operators);
  return std::make_unique<simulated::SimulatedAccelerator>();
}

std::shared_ptr<cuda::Gpu> cuda::open_gpu(int /*index*/) { return std::make_shared<testing::HostGpu>(); }

}  // namespace headrace
