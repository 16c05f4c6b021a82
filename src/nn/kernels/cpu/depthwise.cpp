#include "nn/kernels/cpu/depthwise.hpp"

#include <hwy/aligned_allocator.h>
#include <hwy/cache_control.h>

#include <algorithm>

#include "nn/kernels/batch_norm_math.hpp"
#include "nn/kernels/cpu/dtype_dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nn/kernels/cpu/depthwise.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#ifndef HEADRACE_NN_CPU_DEPTHWISE_SHARED
#define HEADRACE_NN_CPU_DEPTHWISE_SHARED
namespace headrace {
namespace {

/// The number of adjacent outputs that are accumulated together, to hide the latency of an addition.
constexpr int block_width = 8;

/// The arguments of one convolution from `source` to `target`. The input gradient is such a convolution too:
/// it applies the flipped weights to the output gradient, upsampled by inserting zeros between its pixels.
struct DepthwiseArgs {
  DepthwiseArgs(const DepthwiseShape& shape, bool is_backward)
      : shape(shape),
        is_flipped(is_backward),
        stride(is_backward ? 1 : shape.stride),
        upsample_shift(is_backward ? shape.stride - 1 : 0),
        source_height(is_backward ? shape.get_output_size(shape.height) : shape.height),
        source_width(is_backward ? shape.get_output_size(shape.width) : shape.width),
        height(is_backward ? shape.height : shape.get_output_size(shape.height)),
        width(is_backward ? shape.width : shape.get_output_size(shape.width)),
        radius(shape.kernel_size / 2 * shape.dilation),
        pitch((width + block_width - 1) / block_width * block_width * stride + 2 * radius),
        tiles_per_image(std::max(1, height / std::max(16, 4 * radius))) {}

  int64_t count_tiles() const { return shape.image_count * tiles_per_image; }
  /// Returns the maximum number of source rows that one tile reads.
  int get_max_source_row_count() const {
    return std::min(source_height, (height / tiles_per_image + 1) * stride + 2 * radius);
  }

  DepthwiseShape shape;
  bool is_flipped;
  int stride;
  int upsample_shift;
  int source_height;
  int source_width;
  int height;  ///< The target's height.
  int width;
  int radius;
  int pitch;  ///< The number of vectors in a padded source row.
  int tiles_per_image;

  const void* source = nullptr;
  // Either `weights` and `target` are set, or `target_gradient` and `weight_gradients` are.
  const void* weights = nullptr;
  void* target = nullptr;
  const void* target_gradient = nullptr;
  void* weight_gradients = nullptr;
};

}  // namespace
}  // namespace headrace
#endif

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace {

#include "nn/kernels/cpu/load_store.inc"

/// Processes a tile of rows, one SIMD vector of channels at a time. It first copies its source into a padded
/// plane, so that the inner loops need no bounds check, conversion or unaligned load.
template <class T, int stride>
struct RowTile {
  using Real = AccumulationType<T>;
  using D = hn::CappedTag<Real, min_depthwise_channels>;
  using V = hn::Vec<D>;
  using Io = VectorIo<T, D>;
  static constexpr D d{};
  static constexpr int lane_count = hn::MaxLanes(D());

  RowTile(const DepthwiseArgs& args, int64_t tile_index, Real* plane)
      : args(args),
        channel_count(args.shape.channel_count),
        tile_index(tile_index),
        image_index(tile_index / args.tiles_per_image),
        begin_y(tile_index % args.tiles_per_image * args.height / args.tiles_per_image),
        end_y((tile_index % args.tiles_per_image + 1) * args.height / args.tiles_per_image),
        begin_source_row(std::max(0, begin_y * stride - args.radius) >> args.upsample_shift),
        end_source_row(
            std::min(args.source_height, (((end_y - 1) * stride + args.radius) >> args.upsample_shift) + 1)),
        plane(plane) {}

  /// Prefetches a pixel's next channels. Pixels are too far apart in memory for the hardware prefetcher.
  static HWY_INLINE void prefetch_next_channels(const void* base, int64_t index) {
    hwy::Prefetch(static_cast<const T*>(base) + index + lane_count);
  }

  HWY_INLINE void fill_plane(int channel) const {
    for (int row = begin_source_row; row < end_source_row; ++row) {
      Real* destination = plane + ((row - begin_source_row) * args.pitch + args.radius) * lane_count;
      int64_t index = (image_index * args.source_height + row) * args.source_width * channel_count + channel;
      for (int x = 0; x < args.source_width;
           ++x, index += channel_count, destination += lane_count << args.upsample_shift) {
        prefetch_next_channels(args.source, index);
        hn::Store(Io::load(args.source, index), d, destination);
      }
    }
  }

  /// Calls `visitor(tap, values)` for each filter tap of target pixel (`y`, `x`), skipping rows of zeros.
  template <class Visitor>
  HWY_INLINE void for_each_tap(int y, int x, Visitor visitor) const {
    const int kernel_size = args.shape.kernel_size;
    for (int kernel_y = 0; kernel_y < kernel_size; ++kernel_y) {
      const int upsampled_row = y * stride + kernel_y * args.shape.dilation - args.radius;
      const int row = upsampled_row >> args.upsample_shift;
      if (row < 0 || row >= end_source_row || (upsampled_row & args.upsample_shift) != 0) continue;
      const Real* values = plane + ((row - begin_source_row) * args.pitch + x * stride) * lane_count;
      for (int kernel_x = 0; kernel_x < kernel_size; ++kernel_x, values += args.shape.dilation * lane_count)
        visitor(kernel_y * kernel_size + kernel_x, values);
    }
  }

  HWY_INLINE int64_t get_target_index(int y, int x, int channel) const {
    return ((image_index * args.height + y) * args.width + x) * channel_count + channel;
  }

  HWY_INLINE void convolve_block(int y, int x, int channel) const {
    const int64_t weight_stride = args.is_flipped ? -channel_count : channel_count;
    const Real* weights =
        static_cast<const Real*>(args.weights) + channel +
        (args.is_flipped ? (args.shape.kernel_size * args.shape.kernel_size - 1) * channel_count : 0);
    V sums[block_width];
#pragma GCC unroll 8
    for (V& sum : sums) sum = hn::Zero(d);
    for_each_tap(y, x, [&](int tap, const Real* values) HWY_ATTR {
      const V weight = hn::LoadU(d, weights + tap * weight_stride);
#pragma GCC unroll 8
      for (int i = 0; i < block_width; ++i)
        sums[i] = hn::MulAdd(weight, hn::Load(d, values + i * stride * lane_count), sums[i]);
    });
    const int64_t index = get_target_index(y, x, channel);
#pragma GCC unroll 8
    for (int i = 0; i < block_width; ++i) {
      if (x + i >= args.width) continue;
      prefetch_next_channels(args.target, index + i * channel_count);
      Io::store(sums[i], args.target, index + i * channel_count);
    }
  }

  HWY_INLINE void accumulate_weight_gradients(int y, int x, int channel, Real* sums) const {
    const int64_t index = get_target_index(y, x, channel);
    V gradients[block_width];
#pragma GCC unroll 8
    for (int i = 0; i < block_width; ++i) {
      gradients[i] = hn::Zero(d);
      if (x + i >= args.width) continue;
      prefetch_next_channels(args.target_gradient, index + i * channel_count);
      gradients[i] = Io::load(args.target_gradient, index + i * channel_count);
    }
    for_each_tap(y, x, [&](int tap, const Real* values) HWY_ATTR {
      V sum = hn::Load(d, sums + tap * lane_count);
#pragma GCC unroll 8
      for (int i = 0; i < block_width; ++i)
        sum = hn::MulAdd(gradients[i], hn::Load(d, values + i * stride * lane_count), sum);
      hn::Store(sum, d, sums + tap * lane_count);
    });
  }

  /// Processes the vector that starts at `channel`. `sums` is scratch memory with one vector per filter tap.
  HWY_NOINLINE void process_channels(int channel, Real* sums) const {
    // The local copy lets the compiler prove that no store aliases the members.
    const RowTile tile = *this;
    tile.fill_plane(channel);
    if (args.weights != nullptr) {
      for (int y = begin_y; y < end_y; ++y) {
        for (int x = 0; x < args.width; x += block_width) tile.convolve_block(y, x, channel);
      }
      return;
    }
    const int tap_count = args.shape.kernel_size * args.shape.kernel_size;
    std::fill_n(sums, tap_count * lane_count, 0);
    for (int y = begin_y; y < end_y; ++y) {
      for (int x = 0; x < args.width; x += block_width) tile.accumulate_weight_gradients(y, x, channel, sums);
    }
    for (int tap = 0; tap < tap_count; ++tap) {
      std::copy_n(sums + tap * lane_count, lane_count,
                  static_cast<Real*>(args.weight_gradients) + (tile_index * tap_count + tap) * channel_count +
                      channel);
    }
  }

  DepthwiseArgs args;
  int64_t channel_count;
  int64_t tile_index;
  int64_t image_index;
  int begin_y;
  int end_y;
  int begin_source_row;
  int end_source_row;
  Real* plane;
};

template <class T, int stride>
void process_tile_typed(const DepthwiseArgs& args, int64_t tile_index, void* scratch) {
  using Tile = RowTile<T, stride>;
  auto* sums = static_cast<AccumulationType<T>*>(scratch);
  const Tile tile(args, tile_index,
                  sums + args.shape.kernel_size * args.shape.kernel_size * Tile::lane_count);
  // The last vector may overlap the previous one, and then writes the same values again.
  for (int channel = 0; channel < args.shape.channel_count; channel += Tile::lane_count)
    tile.process_channels(std::min(channel, args.shape.channel_count - Tile::lane_count), sums);
}

/// `scratch` must be zero-initialized. The kernel never overwrites the padding in it.
void process_tile(const DepthwiseArgs& args, int64_t tile_index, void* scratch) {
  dispatch_dtype(args.shape.dtype, [&](auto type_tag) {
    using T = decltype(type_tag);
    args.stride == 1 ? process_tile_typed<T, 1>(args, tile_index, scratch)
                     : process_tile_typed<T, 2>(args, tile_index, scratch);
  });
}

}  // namespace
}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {
namespace {

HWY_EXPORT(process_tile);

void process_all_tiles(const DepthwiseArgs& args) {
  const auto tile_kernel = HWY_DYNAMIC_DISPATCH(process_tile);
  const size_t vector_count = size_t{1} * args.get_max_source_row_count() * args.pitch +
                              args.shape.kernel_size * args.shape.kernel_size;
  const size_t scratch_bytes =
      vector_count * min_depthwise_channels * (args.shape.dtype == KernelDType::float64 ? 8 : 4);
#pragma omp parallel if (args.count_tiles() > 1)
  {
    const auto scratch = hwy::AllocateAligned<uint8_t>(scratch_bytes);
    std::fill_n(scratch.get(), scratch_bytes, 0);
#pragma omp for
    for (int64_t tile_index = 0; tile_index < args.count_tiles(); ++tile_index)
      tile_kernel(args, tile_index, scratch.get());
  }
}

void run_convolution(DepthwiseArgs args, const void* source, const void* weights, void* target) {
  args.source = source;
  args.weights = weights;
  args.target = target;
  process_all_tiles(args);
}

}  // namespace

void depthwise_forward(const DepthwiseShape& shape, const void* input, const void* weights, void* output) {
  run_convolution({shape, /*is_backward=*/false}, input, weights, output);
}

void depthwise_backward_input(const DepthwiseShape& shape, const void* output_gradient, const void* weights,
                              void* input_gradient) {
  run_convolution({shape, /*is_backward=*/true}, output_gradient, weights, input_gradient);
}

int64_t count_depthwise_tiles(const DepthwiseShape& shape) {
  return DepthwiseArgs(shape, /*is_backward=*/false).count_tiles();
}

void depthwise_backward_weight(const DepthwiseShape& shape, const void* input, const void* output_gradient,
                               void* partial_sums) {
  DepthwiseArgs args(shape, /*is_backward=*/false);
  args.source = input;
  args.target_gradient = output_gradient;
  args.weight_gradients = partial_sums;
  process_all_tiles(args);
}

}  // namespace headrace
#endif
