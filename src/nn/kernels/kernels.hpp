#pragma once

#include <cstdint>

namespace headrace {

/// The dtype of activations. The accumulation type, Real below, is double for float64 and float otherwise.
enum class KernelDType { float16, bfloat16, float32, float64 };

enum class Activation { none, relu, hardswish, silu };

/// The maximum number of partial sums into which a kernel splits a reduction over rows.
constexpr int max_partial_sums = 512;

/// The arguments of batch norm with an optional residual: y = activation(norm(x) + residual). Activations are
/// contiguous [row_count, channel_count]. All pointers refer to the kernels' device.
struct BatchNormArgs {
  KernelDType dtype = KernelDType::float32;
  int64_t row_count = 0;  ///< The number of rows on this rank, which may be 0.
  int channel_count = 0;
  Activation activation = Activation::none;  ///< Only `none` and `relu` support a residual.
  /// If false, the running statistics are used, and `batch_norm_stats` is not called.
  bool training = true;
  /// Whether the caller leaves `sums` unchanged between the two kernels of a pass. That saves one kernel
  /// launch on a GPU.
  bool has_local_sums = false;
  double epsilon = 1e-5;
  double momentum = 0.1;

  const void* input = nullptr;
  const void* residual = nullptr;  ///< Optional. The backward pass does not read it.
  void* output = nullptr;          ///< The backward pass reads it only if `masked_gradient` is set.

  // These four arrays are Real [channel_count].
  const void* weight = nullptr;
  const void* bias = nullptr;
  void* running_mean = nullptr;
  void* running_variance = nullptr;
  int64_t* tracked_batch_count = nullptr;  ///< A single counter.

  void* coefficients = nullptr;  ///< Real [Coefficient::count, channel_count], saved for the backward pass.
  void* partial_sums = nullptr;  ///< Scratch memory, Real [max_partial_sums, 2, channel_count].
  double* sums = nullptr;        ///< [2 * channel_count + 1]. The caller all-reduces it.

  const void* output_gradient = nullptr;
  void* input_gradient = nullptr;
  /// If set, the ReLU mask is read from `output`, and the pre-activation gradient is stored here.
  void* masked_gradient = nullptr;
  /// If set, it is added to `output_gradient`. It requires `masked_gradient`.
  const void* second_output_gradient = nullptr;
  void* weight_gradient = nullptr;  ///< Real [channel_count], summed over this rank's rows.
  void* bias_gradient = nullptr;
};

/// The arguments of max pooling after batch norm and ReLU, with kernel size 3, stride 2 and padding 1. Batch
/// norm and ReLU are monotonic in each channel, so the pooling selects from the raw input, and only the
/// selected quarter of the values is normalized.
struct MaxPoolArgs {
  int64_t image_count = 0;
  int height = 0;
  int width = 0;
  const void* input = nullptr;        ///< Contiguous [image_count, height, width, channel_count].
  void* pooled_input = nullptr;       ///< The selected values, which become `BatchNormArgs::input`.
  uint8_t* argmax_indices = nullptr;  ///< The index of each selected value in its 3x3 window.
};

/// The arguments of the connectionist temporal classification (CTC) loss. All arrays are contiguous and on
/// the kernels' device.
struct CtcArgs {
  KernelDType dtype = KernelDType::float32;  ///< float32 or float64.
  int step_count = 0;
  int sequence_count = 0;
  int class_count = 0;
  int max_target_length = 0;

  const void* log_probs = nullptr;   ///< [step_count, sequence_count, class_count]. Class 0 is the blank.
  const int64_t* targets = nullptr;  ///< [sequence_count, max_target_length], zero-padded.
  const int64_t* input_lengths = nullptr;  ///< [sequence_count], in time steps.
  /// The forward variables, [sequence_count, step_count, 2 * max_target_length + 1]: the log-probability of
  /// all alignments up to each time step and state.
  void* log_alpha = nullptr;
  void* losses = nullptr;  ///< [sequence_count]

  void* log_beta = nullptr;  ///< Scratch memory for the backward variables, with the shape of `log_alpha`.
  const void* loss_gradients = nullptr;
  void* log_prob_gradients = nullptr;  ///< The caller initializes it to zero.
};

class GpuKernels;

/// The fused kernels of one device type. They never allocate, and their reduction order is deterministic. On
/// a GPU they run on the current stream.
class Kernels {
 public:
  virtual ~Kernels() = default;

  /// Writes each channel's sum and sum of squares, and the row count, to `sums`.
  virtual void batch_norm_stats(const BatchNormArgs& args) const = 0;
  /// Writes `coefficients` and `output`. In training, it also updates the running statistics.
  virtual void batch_norm_forward(const BatchNormArgs& args) const = 0;
  /// Writes `sums`, `weight_gradient`, `bias_gradient` and, if it is set, `masked_gradient`.
  virtual void batch_norm_backward_reduce(const BatchNormArgs& args) const = 0;
  /// Writes `input_gradient`.
  virtual void batch_norm_backward(const BatchNormArgs& args) const = 0;

  /// Writes `pooled_input` and `argmax_indices`.
  virtual void max_pool_forward(const BatchNormArgs& args, const MaxPoolArgs& pool_args) const = 0;
  /// Replaces `batch_norm_backward` after `max_pool_forward`. `input_gradient` has the shape of the input
  /// before pooling.
  virtual void batch_norm_max_pool_backward(const BatchNormArgs& args,
                                            const MaxPoolArgs& pool_args) const = 0;

  /// Writes `log_alpha` and `losses`.
  virtual void ctc_forward(const CtcArgs& args) const = 0;
  /// Writes `log_prob_gradients`.
  virtual void ctc_backward(const CtcArgs& args) const = 0;

  /// Returns the GPU-only kernels, or null if LibTorch's operators compute those layers on this device.
  virtual const GpuKernels* get_gpu_kernels() const { return nullptr; }
};

/// Returns the Highway SIMD kernels, which run on LibTorch's OpenMP threads. Their results do not depend on
/// the thread count.
const Kernels& get_cpu_kernels();

}  // namespace headrace
