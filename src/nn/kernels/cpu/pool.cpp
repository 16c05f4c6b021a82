#include "nn/kernels/cpu/pool.hpp"

#include <limits>

#include "nn/kernels/batch_norm_math.hpp"
#include "nn/kernels/cpu/dtype_dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nn/kernels/cpu/pool.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace {

#include "nn/kernels/cpu/load_store.inc"

/// Processes one SIMD vector of channels of one pixel.
template <class T, class D>
struct MaxPoolKernel : VectorIo<T, D> {
  using Real = AccumulationType<T>;
  using V = hn::Vec<D>;
  using VectorIo<T, D>::d, VectorIo<T, D>::load, VectorIo<T, D>::store, VectorIo<T, D>::load_coefficient;
  static constexpr hn::Rebind<int32_t, D> int32_tag{};
  static constexpr hn::Rebind<uint8_t, D> uint8_tag{};

  static HWY_INLINE void forward(const BatchNormArgs& args, const MaxPoolArgs& pool_args, int64_t image_index,
                                 int y, int x, int channel) {
    const V sign = hn::CopySign(hn::Set(d, 1), hn::LoadU(d, static_cast<const Real*>(args.weight) + channel));
    V max_value = hn::Set(d, -std::numeric_limits<Real>::infinity());
    V argmax = hn::Set(d, 4);
    for_each_window_input(pool_args, image_index, y, x, [&](int window_index, int64_t pixel_index) HWY_ATTR {
      const V value = hn::Mul(sign, load(pool_args.input, pixel_index * args.channel_count + channel));
      const auto is_new_max = hn::Or(hn::Gt(value, max_value), hn::IsNaN(value));
      max_value = hn::IfThenElse(is_new_max, value, max_value);
      argmax = hn::IfThenElse(is_new_max, hn::Set(d, window_index), argmax);
    });
    const int64_t index =
        ((image_index * get_pooled_size(pool_args.height) + y) * get_pooled_size(pool_args.width) + x) *
            args.channel_count +
        channel;
    store(hn::Mul(sign, max_value), pool_args.pooled_input, index);
    if constexpr (sizeof(Real) == 8) {
      hn::StoreU(hn::DemoteTo(uint8_tag, hn::DemoteTo(int32_tag, argmax)), uint8_tag,
                 pool_args.argmax_indices + index);
    } else {
      hn::StoreU(hn::DemoteTo(uint8_tag, hn::ConvertTo(int32_tag, argmax)), uint8_tag,
                 pool_args.argmax_indices + index);
    }
  }

  static HWY_INLINE void backward(const BatchNormArgs& args, const MaxPoolArgs& pool_args,
                                  int64_t image_index, int row, int column, int channel) {
    V gradient = hn::Zero(d);
    for_each_window_output(
        pool_args, image_index, row, column, [&](int window_index, int64_t pixel_index) HWY_ATTR {
          const int64_t index = pixel_index * args.channel_count + channel;
          const auto stored_argmax =
              hn::PromoteTo(int32_tag, hn::LoadU(uint8_tag, pool_args.argmax_indices + index));
          V argmax;
          if constexpr (sizeof(Real) == 8) {
            argmax = hn::PromoteTo(d, stored_argmax);
          } else {
            argmax = hn::ConvertTo(d, stored_argmax);
          }
          gradient = hn::Add(gradient, hn::IfThenElseZero(hn::Eq(argmax, hn::Set(d, window_index)),
                                                          load(args.masked_gradient, index)));
        });
    const int64_t index =
        ((image_index * pool_args.height + row) * pool_args.width + column) * args.channel_count + channel;
    const V x = hn::Sub(load(pool_args.input, index), load_coefficient(args, Coefficient::mean, channel));
    const V correction = hn::MulAdd(x, load_coefficient(args, Coefficient::slope, channel),
                                    load_coefficient(args, Coefficient::offset, channel));
    store(hn::MulAdd(gradient, load_coefficient(args, Coefficient::scale, channel), correction),
          args.input_gradient, index);
  }
};

template <class T>
void pool_image_typed(const BatchNormArgs& args, const MaxPoolArgs& pool_args, bool is_backward,
                      int64_t image_index) {
  using VectorKernel = MaxPoolKernel<T, hn::ScalableTag<AccumulationType<T>>>;
  using ScalarKernel = MaxPoolKernel<T, hn::CappedTag<AccumulationType<T>, 1>>;
  const int lane_count = static_cast<int>(hn::Lanes(VectorKernel::d));
  for (int y = 0; y < (is_backward ? pool_args.height : get_pooled_size(pool_args.height)); ++y) {
    for (int x = 0; x < (is_backward ? pool_args.width : get_pooled_size(pool_args.width)); ++x) {
      int channel = 0;
      for (; channel + lane_count <= args.channel_count; channel += lane_count) {
        is_backward ? VectorKernel::backward(args, pool_args, image_index, y, x, channel)
                    : VectorKernel::forward(args, pool_args, image_index, y, x, channel);
      }
      for (; channel < args.channel_count; ++channel) {
        is_backward ? ScalarKernel::backward(args, pool_args, image_index, y, x, channel)
                    : ScalarKernel::forward(args, pool_args, image_index, y, x, channel);
      }
    }
  }
}

void pool_image(const BatchNormArgs& args, const MaxPoolArgs& pool_args, bool is_backward,
                int64_t image_index) {
  dispatch_dtype(args.dtype, [&](auto type_tag) {
    pool_image_typed<decltype(type_tag)>(args, pool_args, is_backward, image_index);
  });
}

}  // namespace
}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {

HWY_EXPORT(pool_image);

void run_max_pool(const BatchNormArgs& args, const MaxPoolArgs& pool_args, bool is_backward) {
  const auto image_kernel = HWY_DYNAMIC_DISPATCH(pool_image);
#pragma omp parallel for
  for (int64_t image_index = 0; image_index < pool_args.image_count; ++image_index)
    image_kernel(args, pool_args, is_backward, image_index);
}

}  // namespace headrace
#endif
