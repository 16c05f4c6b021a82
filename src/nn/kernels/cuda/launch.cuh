#pragma once

#include "core/experimental.hpp"
#include "nn/kernels/cuda/batch_norm.cuh"
#include "nn/kernels/cuda/ctc.cuh"
#include "nn/kernels/cuda/gpu_launch.cuh"
#include "nn/kernels/cuda/pool.cuh"

namespace headrace {

/// Implements Kernels for CUDA. `Launcher` is called with a kernel, its LaunchConfig and its arguments.
template <class Launcher>
class CudaKernels : public Kernels {
 public:
  explicit CudaKernels(Launcher launcher) : launcher_(launcher), gpu_kernels_(launcher) {}

  void batch_norm_stats(const BatchNormArgs& args) const override {
    dispatch_vector_type(args.dtype, args.channel_count, [&](auto vector) {
      launch_reduction<decltype(vector), false>(batch_norm_stats_kernel<decltype(vector)>, args);
    });
  }

  void batch_norm_forward(const BatchNormArgs& args) const override {
    dispatch_vector_type(args.dtype, args.channel_count, [&](auto vector) {
      using Vector = decltype(vector);
      launch_elementwise<Vector, false>(args.residual != nullptr ? batch_norm_forward_kernel<Vector, true>
                                                                 : batch_norm_forward_kernel<Vector, false>,
                                        args);
    });
  }

  void batch_norm_backward_reduce(const BatchNormArgs& args) const override {
    dispatch_vector_type(args.dtype, args.channel_count, [&](auto vector) {
      using Vector = decltype(vector);
      launch_reduction<Vector, true>(args.masked_gradient != nullptr
                                         ? batch_norm_backward_reduce_kernel<Vector, true>
                                         : batch_norm_backward_reduce_kernel<Vector, false>,
                                     args);
    });
  }

  void batch_norm_backward(const BatchNormArgs& args) const override {
    dispatch_vector_type(args.dtype, args.channel_count, [&](auto vector) {
      launch_elementwise<decltype(vector), true>(batch_norm_backward_kernel<decltype(vector)>, args);
    });
  }

  void max_pool_forward(const BatchNormArgs& args, const MaxPoolArgs& pool_args) const override {
    dispatch_vector_type(args.dtype, args.channel_count, [&](auto vector) {
      using Vector = decltype(vector);
      launcher_(max_pool_forward_kernel<Vector>,
                make_channel_config(args.channel_count / Vector::width, pool_block_size,
                                    pool_args.image_count * get_pooled_size(pool_args.height)),
                args, pool_args);
    });
  }

  void batch_norm_max_pool_backward(const BatchNormArgs& args, const MaxPoolArgs& pool_args) const override {
    dispatch_vector_type(args.dtype, args.channel_count, [&](auto vector) {
      using Vector = decltype(vector);
      launch_coefficients<Vector, true>(args);
      launcher_(batch_norm_max_pool_backward_kernel<Vector>,
                make_channel_config(args.channel_count / Vector::width, pool_block_size,
                                    pool_args.image_count * pool_args.height),
                args, pool_args);
    });
  }

  void ctc_forward(const CtcArgs& args) const override { launch_ctc<false>(args); }
  void ctc_backward(const CtcArgs& args) const override { launch_ctc<true>(args); }

  const GpuKernels* get_gpu_kernels() const override {
    return is_experimental_cuda_enabled() ? &gpu_kernels_ : nullptr;
  }

 private:
  using BatchNormKernel = void (*)(BatchNormArgs);

  template <bool IsBackward>
  void launch_ctc(const CtcArgs& args) const {
    launcher_(
        args.dtype == KernelDType::float64 ? ctc_kernel<double, IsBackward> : ctc_kernel<float, IsBackward>,
        {dim3(args.sequence_count), dim3(ctc_block_size)}, args);
  }

  template <class Vector, bool IsBackward>
  void launch_reduction(BatchNormKernel kernel, const BatchNormArgs& args) const {
    const LaunchConfig config = make_column_config(args, Vector::width, max_partial_sums);
    launcher_(kernel, config, args);
    launcher_(reduce_partial_sums_kernel<typename Vector::Value, IsBackward>,
              {dim3(divide_up(args.channel_count, reduce_block_width)),
               dim3(reduce_block_width, reduce_block_height)},
              args, static_cast<int>(config.grid.x));
  }

  template <class Vector, bool IsBackward>
  void launch_coefficients(const BatchNormArgs& args) const {
    if (args.has_local_sums && (IsBackward || args.training)) return;
    launcher_(compute_coefficients_kernel<typename Vector::Real, IsBackward>,
              {dim3(divide_up(args.channel_count, 64)), dim3(64)}, args);
  }

  template <class Vector, bool IsBackward>
  void launch_elementwise(BatchNormKernel kernel, const BatchNormArgs& args) const {
    launch_coefficients<Vector, IsBackward>(args);
    launcher_(kernel, make_column_config(args, Vector::width, 4 * max_partial_sums), args);
  }

  Launcher launcher_;
  CudaGpuKernels<Launcher> gpu_kernels_;
};

}  // namespace headrace
