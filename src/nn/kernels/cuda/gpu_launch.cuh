#pragma once

#include "nn/kernels/cuda/class_sums.cuh"
#include "nn/kernels/cuda/launch_shape.cuh"
#include "nn/kernels/cuda/layer_norm.cuh"
#include "nn/kernels/cuda/pointwise.cuh"

namespace headrace {

/// Implements GpuKernels. `Launcher` is called with a kernel, its LaunchConfig and its arguments.
template <class Launcher>
class CudaGpuKernels : public GpuKernels {
 public:
  explicit CudaGpuKernels(Launcher launcher) : launcher_(launcher) {}

  void layer_norm_forward(const RowKernelArgs& args) const override {
    dispatch_layer_norm_vector(args, [&](auto vector, LaunchConfig config) {
      launcher_(layer_norm_forward_kernel<decltype(vector)>, config, args);
    });
  }

  int layer_norm_backward(const RowKernelArgs& args) const override {
    int partial_sum_count = 0;
    dispatch_layer_norm_vector(args, [&](auto vector, LaunchConfig config) {
      config.grid.x = partial_sum_count = std::min<int64_t>(config.grid.x, max_partial_sums);
      launcher_(layer_norm_backward_kernel<decltype(vector)>, config, args);
    });
    return partial_sum_count;
  }

  void gelu_forward(const RowKernelArgs& args) const override {
    launch_pointwise(args, 8 * max_partial_sums,
                     [](auto vector) { return gelu_forward_kernel<decltype(vector)>; });
  }
  int gelu_backward(const RowKernelArgs& args) const override {
    return launch_pointwise(args, max_partial_sums,
                            [](auto vector) { return gelu_backward_kernel<decltype(vector)>; });
  }

  void layer_scale_forward(const RowKernelArgs& args) const override {
    launch_pointwise(args, 8 * max_partial_sums,
                     [](auto vector) { return layer_scale_forward_kernel<decltype(vector)>; });
  }
  int layer_scale_backward(const RowKernelArgs& args) const override {
    return launch_pointwise(args, max_partial_sums,
                            [](auto vector) { return layer_scale_backward_kernel<decltype(vector)>; });
  }

  void class_sums_forward(const ClassSumArgs& args) const override {
    args.inputs.dtype == KernelDType::float64 ? launch_class_sums<double, false>(args)
                                              : launch_class_sums<float, false>(args);
  }
  void class_sums_backward(const ClassSumArgs& args) const override {
    args.inputs.dtype == KernelDType::float64 ? launch_class_sums<double, true>(args)
                                              : launch_class_sums<float, true>(args);
  }

 private:
  /// Calls `function(vector, config)` with the narrowest vector type for which one warp holds a row.
  template <class Function>
  static void dispatch_layer_norm_vector(const RowKernelArgs& args, Function function) {
    const auto invoke_function = [&](auto vector) {
      const dim3 block = make_channel_config(divide_up(args.channel_count, vector.width * vectors_per_thread),
                                             column_block_size, 1)
                             .block;
      function(vector, LaunchConfig{dim3(divide_up(args.row_count, block.y)), block});
    };
    dispatch_cuda_dtype(args.dtype, [&](auto type_tag) {
      using Value = decltype(type_tag);
      2 * args.channel_count <= max_layer_norm_channels ? invoke_function(AlignedVector<Value, 4>{})
                                                        : invoke_function(AlignedVector<Value, 8>{});
    });
  }

  /// Launches the kernel that `select_kernel` returns for a 16-byte vector. Returns the number of blocks
  /// along the rows.
  template <class SelectKernel>
  int launch_pointwise(const RowKernelArgs& args, int max_block_count, SelectKernel select_kernel) const {
    LaunchConfig config;
    dispatch_cuda_dtype(args.dtype, [&](auto type_tag) {
      using Vector = AlignedVector<decltype(type_tag), 16 / sizeof(type_tag)>;
      config = make_column_config(args, Vector::width, max_block_count);
      launcher_(select_kernel(Vector{}), config, args);
    });
    return static_cast<int>(config.grid.x);
  }

  template <class Real, bool IsBackward>
  void launch_class_sums(const ClassSumArgs& args) const {
    const SegmentationLossArgs& inputs = args.inputs;
    const dim3 block(class_sum_block_size);
    const int64_t logit_count =
        inputs.image_count * inputs.y_axis.logit_count * inputs.x_axis.logit_count * inputs.class_count;
    const LaunchConfig logit_config{dim3(divide_up(logit_count, block.x)), block};
    launcher_(
        reduce_classes_kernel<Real, IsBackward>,
        {dim3(inputs.image_count * inputs.y_axis.pixel_count, divide_up(inputs.x_axis.pixel_count, block.x)),
         block},
        args);
    launcher_(reduce_cells_kernel<Real, IsBackward>, logit_config, args);
    if (IsBackward) launcher_(sum_corners_kernel<Real>, logit_config, args);
  }

  Launcher launcher_;
};

}  // namespace headrace
