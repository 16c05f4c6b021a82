#include <hwy/cache_control.h>

#include <algorithm>
#include <numbers>

#include "nn/kernels/batch_norm_math.hpp"
#include "nn/kernels/cpu/ctc.hpp"
#include "nn/kernels/cpu/dtype_dispatch.hpp"
#include "nn/kernels/cpu/pool.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nn/kernels/cpu/batch_norm.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// This header must follow highway.h.
#include <hwy/contrib/math/math-inl.h>

#ifndef HEADRACE_NN_CPU_BATCH_NORM_SHARED
#define HEADRACE_NN_CPU_BATCH_NORM_SHARED
namespace headrace {
namespace {

enum class BatchNormPass { stats, forward, backward_reduce, backward };

}  // namespace
}  // namespace headrace
#endif

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace {

#include "nn/kernels/cpu/load_store.inc"

/// Processes one SIMD vector of channels over the rows in [`begin_row`, `end_row`).
template <class T, class D>
struct BatchNormTile : VectorIo<T, D> {
  using Real = AccumulationType<T>;
  using V = hn::Vec<D>;
  using VectorIo<T, D>::d, VectorIo<T, D>::store, VectorIo<T, D>::apply_relu_mask;

  const BatchNormArgs& args;
  int channel;
  int64_t begin;
  int64_t end;
  int64_t stride;
  int64_t prefetch_offset;

  BatchNormTile(const BatchNormArgs& args, int channel, int64_t begin_row, int64_t end_row)
      : args(args),
        channel(channel),
        begin(begin_row * args.channel_count + channel),
        end(end_row * args.channel_count),
        stride(args.channel_count),
        prefetch_offset(2 * (end_row - begin_row) * stride) {}

  /// Loads a vector and prefetches the same offset two tiles ahead, because the hardware prefetcher does not
  /// follow the access pattern within a tile.
  HWY_INLINE V load(const void* base, int64_t index) const {
    hwy::Prefetch(static_cast<const T*>(base) + index + prefetch_offset);
    return VectorIo<T, D>::load(base, index);
  }

  HWY_INLINE V load_coefficient(Coefficient row) const {
    return VectorIo<T, D>::load_coefficient(args, row, channel);
  }

  /// Returns exp(`x`) for `x` from -80 to 80. In float32, that range needs half the operations of Highway's
  /// Exp.
  HWY_INLINE V compute_bounded_exp(V x) const {
    if constexpr (std::is_same_v<Real, double>) {
      return hn::Exp(d, x);
    } else {
      const hn::RebindToSigned<D> int_tag;
      const auto exponent = hn::NearestInt(hn::Mul(x, hn::Set(d, std::numbers::log2e_v<float>)));
      const V remainder =
          hn::NegMulAdd(hn::ConvertTo(d, exponent), hn::Set(d, std::numbers::ln2_v<float>), x);
      V series = hn::Set(d, 1.F / 720);
#pragma GCC unroll 6
      for (const float coefficient : {1.F / 120, 1.F / 24, 1.F / 6, 0.5F, 1.F, 1.F})
        series = hn::MulAdd(series, remainder, hn::Set(d, coefficient));
      return hn::BitCast(d, hn::Add(hn::BitCast(int_tag, series), hn::ShiftLeft<23>(exponent)));
    }
  }

  HWY_INLINE V compute_sigmoid(V y) const {
    const V exponential = compute_bounded_exp(hn::Min(hn::Max(hn::Neg(y), hn::Set(d, -80)), hn::Set(d, 80)));
    return hn::Div(hn::Set(d, 1), hn::Add(hn::Set(d, 1), exponential));
  }

  HWY_INLINE V apply_activation(V y) const {
    if (args.activation == Activation::none) return y;
    if (args.activation == Activation::relu) return apply_relu_mask(y, y);
    if (args.activation == Activation::silu) return hn::Mul(y, compute_sigmoid(y));
    const V hardsigmoid = hn::MulAdd(y, hn::Set(d, Real{1} / 6), hn::Set(d, 0.5));
    return hn::Mul(y, hn::Min(hn::Max(hardsigmoid, hn::Zero(d)), hn::Set(d, 1)));
  }

  /// Returns the gradient with respect to the pre-activation `y`, given the `gradient` of the output.
  HWY_INLINE V compute_activation_gradient(V gradient, V y) const {
    if (args.activation == Activation::none) return gradient;
    if (args.activation == Activation::relu) return apply_relu_mask(gradient, y);
    if (args.activation == Activation::silu) {
      const V sigmoid = compute_sigmoid(y);
      return hn::Mul(hn::Mul(gradient, sigmoid), hn::Add(hn::NegMulAdd(y, sigmoid, y), hn::Set(d, 1)));
    }
    const V hardswish_gradient = hn::Mul(gradient, hn::MulAdd(y, hn::Set(d, Real{1} / 3), hn::Set(d, 0.5)));
    return apply_relu_mask(hn::IfThenElse(hn::Lt(y, hn::Set(d, 3)), hardswish_gradient, gradient),
                           hn::Add(y, hn::Set(d, 3)));
  }

  HWY_INLINE void accumulate_sums(Real* partial_sums, V first_sum, V second_sum) const {
    partial_sums += channel;
    hn::StoreU(hn::Add(hn::LoadU(d, partial_sums), first_sum), d, partial_sums);
    hn::StoreU(hn::Add(hn::LoadU(d, partial_sums + stride), second_sum), d, partial_sums + stride);
  }

  HWY_INLINE void compute_stats(Real* partial_sums) const {
    const V shift = load(args.input, channel);
    V sum = hn::Zero(d);
    V square_sum = hn::Zero(d);
    for (int64_t index = begin; index < end; index += stride) {
      const V x = hn::Sub(load(args.input, index), shift);
      sum = hn::Add(sum, x);
      square_sum = hn::MulAdd(x, x, square_sum);
    }
    accumulate_sums(partial_sums, sum, square_sum);
  }

  HWY_INLINE void compute_output() const {
    const V mean = load_coefficient(Coefficient::mean), scale = load_coefficient(Coefficient::scale),
            bias = load_coefficient(Coefficient::bias);
    for (int64_t index = begin; index < end; index += stride) {
      V y = hn::MulAdd(hn::Sub(load(args.input, index), mean), scale, bias);
      if (args.residual != nullptr) y = hn::Add(y, load(args.residual, index));
      store(apply_activation(y), args.output, index);
    }
  }

  HWY_INLINE void reduce_gradients(Real* partial_sums) const {
    const V mean = load_coefficient(Coefficient::mean), scale = load_coefficient(Coefficient::scale),
            bias = load_coefficient(Coefficient::bias);
    V sum = hn::Zero(d);
    V product_sum = hn::Zero(d);
    for (int64_t index = begin; index < end; index += stride) {
      const V x = hn::Sub(load(args.input, index), mean);
      V gradient = load(args.output_gradient, index);
      if (args.masked_gradient != nullptr) {
        if (args.second_output_gradient != nullptr)
          gradient = hn::Add(gradient, load(args.second_output_gradient, index));
        gradient = apply_relu_mask(gradient, load(args.output, index));
        store(gradient, args.masked_gradient, index);
      } else {
        gradient = compute_activation_gradient(gradient, hn::MulAdd(x, scale, bias));
        // Storing this for the next pass costs less than a second sigmoid.
        if (args.activation == Activation::silu) store(gradient, args.input_gradient, index);
      }
      sum = hn::Add(sum, gradient);
      product_sum = hn::MulAdd(gradient, x, product_sum);
    }
    accumulate_sums(partial_sums, sum, product_sum);
  }

  HWY_INLINE void compute_input_gradient() const {
    const V mean = load_coefficient(Coefficient::mean), scale = load_coefficient(Coefficient::scale),
            bias = load_coefficient(Coefficient::bias);
    const V slope = load_coefficient(Coefficient::slope), offset = load_coefficient(Coefficient::offset);
    const void* stored_gradient =
        args.activation == Activation::silu ? args.input_gradient : args.masked_gradient;
    for (int64_t index = begin; index < end; index += stride) {
      const V x = hn::Sub(load(args.input, index), mean);
      V gradient = load(stored_gradient != nullptr ? stored_gradient : args.output_gradient, index);
      if (stored_gradient == nullptr)
        gradient = compute_activation_gradient(gradient, hn::MulAdd(x, scale, bias));
      store(hn::MulAdd(gradient, scale, hn::MulAdd(x, slope, offset)), args.input_gradient, index);
    }
  }

  HWY_INLINE void run_pass(BatchNormPass pass, Real* partial_sums) const {
    if (pass == BatchNormPass::stats) compute_stats(partial_sums);
    if (pass == BatchNormPass::forward) compute_output();
    if (pass == BatchNormPass::backward_reduce) reduce_gradients(partial_sums);
    if (pass == BatchNormPass::backward) compute_input_gradient();
  }
};

template <class T>
void process_rows_typed(const BatchNormArgs& shared_args, BatchNormPass pass, int chunk_index,
                        int64_t begin_row, int64_t end_row) {
  // The local copy lets the compiler prove that no store aliases the arguments.
  const BatchNormArgs args = shared_args;
  using Real = AccumulationType<T>;
  using FullTag = hn::ScalableTag<Real>;
  const int lane_count = static_cast<int>(hn::Lanes(FullTag()));
  Real* partial_sums = static_cast<Real*>(args.partial_sums) + 2 * chunk_index * args.channel_count;
  if (pass == BatchNormPass::stats || pass == BatchNormPass::backward_reduce)
    std::fill_n(partial_sums, 2 * args.channel_count, 0);

  // Tiles of about one page keep the accesses nearly sequential, and the coefficients in registers.
  const int64_t tile_row_count = std::max<int64_t>(4, 2048 / (args.channel_count * sizeof(T)));
  for (int64_t row = begin_row; row < end_row; row += tile_row_count) {
    const int64_t tile_end_row = std::min(row + tile_row_count, end_row);
    int channel = 0;
    for (; channel + lane_count <= args.channel_count; channel += lane_count)
      BatchNormTile<T, FullTag>(args, channel, row, tile_end_row).run_pass(pass, partial_sums);
    // The channel counts of most networks are multiples of 8.
    if (lane_count > 8 && channel + 8 <= args.channel_count) {
      BatchNormTile<T, hn::CappedTag<Real, 8>>(args, channel, row, tile_end_row).run_pass(pass, partial_sums);
      channel += 8;
    }
    for (; channel < args.channel_count; ++channel) {
      BatchNormTile<T, hn::CappedTag<Real, 1>>(args, channel, row, tile_end_row).run_pass(pass, partial_sums);
    }
  }
}

template <class T>
double load_scalar(const void* base, int64_t index) {
  return hn::GetLane(VectorIo<T, hn::CappedTag<AccumulationType<T>, 1>>::load(base, index));
}

void process_rows(const BatchNormArgs& args, BatchNormPass pass, int chunk_index, int64_t begin_row,
                  int64_t end_row) {
  dispatch_dtype(args.dtype, [&](auto type_tag) {
    process_rows_typed<decltype(type_tag)>(args, pass, chunk_index, begin_row, end_row);
  });
}

double load_first_row_value(const BatchNormArgs& args, int channel) {
  double value = 0;
  dispatch_dtype(args.dtype,
                 [&](auto type_tag) { value = load_scalar<decltype(type_tag)>(args.input, channel); });
  return value;
}

}  // namespace
}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {
namespace {

HWY_EXPORT(process_rows);
HWY_EXPORT(load_first_row_value);

/// Runs `pass` over all rows in parallel, and returns the number of chunks into which it split them.
int run_parallel_pass(const BatchNormArgs& args, BatchNormPass pass) {
  constexpr int64_t min_chunk_elements = 1 << 16;
  const int chunk_count = static_cast<int>(
      std::clamp<int64_t>(args.row_count * args.channel_count / min_chunk_elements, 1, max_partial_sums));
  const auto row_kernel = HWY_DYNAMIC_DISPATCH(process_rows);
#pragma omp parallel for if (chunk_count > 1)
  for (int iteration = 0; iteration < chunk_count; ++iteration) {
    // Reductions run in reverse, so that each pass starts with the rows that the previous one left in cache.
    const int chunk_index = pass == BatchNormPass::stats || pass == BatchNormPass::backward_reduce
                                ? chunk_count - 1 - iteration
                                : iteration;
    row_kernel(args, pass, chunk_index, args.row_count * chunk_index / chunk_count,
               args.row_count * (chunk_index + 1) / chunk_count);
  }
  return chunk_count;
}

/// Calls `function(type_tag, channel)` for each channel, where `type_tag` has the type Real.
template <class Function>
void for_each_channel(const BatchNormArgs& args, Function function) {
  for (int channel = 0; channel < args.channel_count; ++channel) {
    args.dtype == KernelDType::float64 ? function(double{}, channel) : function(float{}, channel);
  }
}

/// Runs a reduction pass, and calls `store_sums(type_tag, channel, first_sum, second_sum)` for each channel.
template <class StoreSums>
void run_reduction_pass(const BatchNormArgs& args, BatchNormPass pass, StoreSums store_sums) {
  const int chunk_count = run_parallel_pass(args, pass);
  for_each_channel(args, [&]<class Real>(Real type_tag, int channel) {
    double first_sum = 0;
    double second_sum = 0;
    for (int chunk_index = 0; chunk_index < chunk_count; ++chunk_index) {
      const Real* sums =
          static_cast<const Real*>(args.partial_sums) + 2 * chunk_index * args.channel_count + channel;
      first_sum += sums[0];
      second_sum += sums[args.channel_count];
    }
    store_sums(type_tag, channel, first_sum, second_sum);
  });
}

void compute_all_backward_coefficients(const BatchNormArgs& args) {
  for_each_channel(
      args, [&]<class Real>(Real, int channel) { compute_backward_coefficients<Real>(args, channel); });
}

class CpuKernels : public Kernels {
  void batch_norm_stats(const BatchNormArgs& args) const override {
    run_reduction_pass(
        args, BatchNormPass::stats, [&](auto /*type_tag*/, int channel, double sum, double square_sum) {
          const double shift =
              args.row_count > 0 ? HWY_DYNAMIC_DISPATCH(load_first_row_value)(args, channel) : 0;
          store_moments(args, channel, shift, sum, square_sum);
        });
  }

  void batch_norm_forward(const BatchNormArgs& args) const override {
    for_each_channel(
        args, [&]<class Real>(Real, int channel) { compute_forward_coefficients<Real>(args, channel); });
    run_parallel_pass(args, BatchNormPass::forward);
  }

  void batch_norm_backward_reduce(const BatchNormArgs& args) const override {
    run_reduction_pass(args, BatchNormPass::backward_reduce,
                       [&]<class Real>(Real, int channel, double sum, double product_sum) {
                         store_gradient_sums<Real>(args, channel, sum, product_sum);
                       });
  }

  void batch_norm_backward(const BatchNormArgs& args) const override {
    compute_all_backward_coefficients(args);
    run_parallel_pass(args, BatchNormPass::backward);
  }

  void max_pool_forward(const BatchNormArgs& args, const MaxPoolArgs& pool_args) const override {
    run_max_pool(args, pool_args, false);
  }

  void batch_norm_max_pool_backward(const BatchNormArgs& args, const MaxPoolArgs& pool_args) const override {
    compute_all_backward_coefficients(args);
    run_max_pool(args, pool_args, true);
  }

  void ctc_forward(const CtcArgs& args) const override { run_ctc(args, false); }
  void ctc_backward(const CtcArgs& args) const override { run_ctc(args, true); }
};

}  // namespace

const Kernels& get_cpu_kernels() {
  static const CpuKernels kernels;
  return kernels;
}

}  // namespace headrace
#endif
