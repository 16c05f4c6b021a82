#include "train/engine/device_context.hpp"

#include <ATen/Version.h>
#include <c10/core/AutogradState.h>
#include <torch/version.h>

#include <map>
#include <set>

#include "core/error.hpp"
#include "core/experimental.hpp"
#include "distributed/torch_pch.hpp"
#include "train/engine/cpu_allocator.hpp"
#include "train/python_bridge.hpp"

namespace headrace {
namespace {

void apply_cuda_options(const CudaOptions& options) {
  at::Context& context = at::globalContext();
  context.setAllowTF32CuDNN(options.allow_tf32);
  context.setAllowTF32CuBLAS(options.allow_tf32);
  context.setBenchmarkCuDNN(options.use_autotune && !options.is_deterministic);
  context.setDeterministicCuDNN(options.is_deterministic);
  context.setDeterministicAlgorithms(options.is_deterministic, /*warn_only=*/false);
  context.setDeterministicFillUninitializedMemory(false);
  if (options.is_deterministic) setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", /*replace=*/0);
}

}  // namespace

DeviceContext::DeviceContext(const DeviceOptions& options, const RunInfo& run_info, const ProcessGroup& group)
    : group_(group),
      collectives_(group.size() > 1 ? group.get_backend() : nullptr),
      gradient_collectives_(collectives_),
      sync_batch_norm_(options.sync_batch_norm) {
  if (!sync_batch_norm_ && group.size() > 1 && run_info.global_batch_size < 2 * int64_t{group.size()}) {
    fail_input(
        "sync_batch_norm is false, which needs at least 2 samples on each of the {} processes, but "
        "global_batch_size is {}",
        group.size(), run_info.global_batch_size);
  }
  const bool owns_process = !get_python_bridge().is_in_user_process;
  if (owns_process) {
    at::set_num_threads(run_info.thread_count);
    configure_cpu_runtime();
  } else {
    at::init_num_threads();
  }
  // This keeps the backward pass on this thread, so it uses this thread's stream and graph capture.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  description_["torch"] = ConfigNode::make_scalar(TORCH_VERSION);
  description_["device"] = ConfigNode::make_scalar("cpu");

  std::string precision = options.precision == "auto" ? "float32" : options.precision;
  if (run_info.device.is_cuda()) {
    if (owns_process) apply_cuda_options(options.cuda);
    accelerator_ = open_accelerator(run_info.device.index);
    device_ = at::Device(at::kCUDA, static_cast<at::DeviceIndex>(run_info.device.index));
    const Accelerator::DeviceProperties properties = accelerator_->get_properties();
    description_["device"] = ConfigNode::make_scalar(properties.name);
    description_["cuda_driver"] = ConfigNode::make_scalar(properties.driver_version);
    description_["cudnn"] = ConfigNode::make_scalar(std::to_string(at::globalContext().versionCuDNN()));
    initialize_gpu_collectives(options.cuda, group);

    const bool all_have_bfloat16 = group.all_reduce({properties.has_bfloat16 ? 0.0 : 1.0})[0] == 0;
    if (options.precision == "auto") precision = all_have_bfloat16 ? "bf16" : "fp16";
    if (precision == "bf16" && !all_have_bfloat16) {
      fail_input("precision is bf16, which needs GPUs of compute capability 8.0 or higher; use fp16 or auto");
    }
  }
  // Without AVX, Highway's float16 conversion does not preserve infinities, so an overflow would go
  // undetected.
  if (precision == "fp16" && !accelerator_ && !at::get_cpu_capability().starts_with("AVX")) {
    fail_input("precision is fp16, which needs a GPU or a CPU with AVX2; use float32");
  }
  const std::map<std::string, at::ScalarType> dtypes{
      {"bf16", at::kBFloat16}, {"fp16", at::kHalf}, {"float32", at::kFloat}, {"float64", at::kDouble}};
  compute_dtype_ = dtypes.at(precision);
  description_["precision"] = ConfigNode::make_scalar(precision);
}

void DeviceContext::initialize_gpu_collectives(const CudaOptions& options, const ProcessGroup& group) {
  const std::vector<std::string> gpu_uuids = group.all_gather(accelerator_->get_properties().uuid);
  const bool is_gpu_shared = std::set(gpu_uuids.begin(), gpu_uuids.end()).size() < gpu_uuids.size();
  const bool uses_nccl =
      options.backend == "nccl" || (options.backend == "auto" && !is_gpu_shared && group.size() > 1);
  if (uses_nccl) {
    // NCCL rejects two ranks on one GPU of one host. With distinct host IDs, they connect over sockets.
    if (is_gpu_shared)
      setenv("NCCL_HOSTID", fmt::format("headrace-rank-{}", group.rank()).c_str(), /*replace=*/1);
    collectives_ = Collectives(accelerator_->create_communicator(group.options(), group.get_store()));
    gradient_collectives_ =
        is_experimental_cuda_enabled()
            ? Collectives(accelerator_->create_communicator(group.options(), group.get_store()))
            : collectives_;
  }
  // Gloo communicates through the host, which a CUDA graph cannot capture.
  uses_graphs_ = options.use_graphs && (uses_nccl || collectives_.is_single_process());
  description_["backend"] = ConfigNode::make_scalar(uses_nccl                          ? "nccl"
                                                    : collectives_.is_single_process() ? "none"
                                                                                       : "gloo");
  if (is_experimental_cuda_enabled()) description_["experimental_cuda"] = ConfigNode::make_scalar("true");
  description_["graph"] = ConfigNode::make_scalar(uses_graphs_ ? "true" : "false");
}

}  // namespace headrace
