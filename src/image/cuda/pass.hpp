#pragma once

#include "image/array.hpp"
#include "image/plan/plan.hpp"

// These types are the arguments of the transform kernel. A pass produces one image: for each pixel it samples
// a value, applies pointwise operations, and writes the result. Pointers are device pointers. Offsets index
// `KernelBuffers::scratch` in texels, or `KernelBuffers::tables` in bytes.

namespace headrace::cuda {

/// A pixel of an intermediate image. A grayscale pixel repeats its value in all three channels.
struct alignas(16) Texel {
  float r;
  float g;
  float b;
  float padding = 0;  ///< Also written, since a partial sector write needs a read first.
};

/// A view of 8-bit pixels in any orientation. Pixel (x, y) is at data + offset + x * step_x + y * step_y.
struct Bitmap {
  const uint8_t* data = nullptr;
  int64_t offset = 0;
  int step_x = 0;
  int step_y = 0;
  int channel_count = 3;
};

/// The first stage of a plan, which resamples an input bitmap.
struct ReadInput {
  Resample stage;
  Bitmap bitmap;
};

struct Copy {};

/// One axis of a separable blur.
struct Convolve {
  bool is_horizontal = false;
  int radius = 0;
  int64_t weights_offset = 0;  ///< The offset in the tables of radius + 1 floats, from the center outward.
};

/// A Mosaic whose tiles earlier passes have computed.
struct MosaicTiles {
  std::array<Rect, Mosaic::max_tile_count> areas{};             ///< Empty for unused tiles.
  std::array<int64_t, Mosaic::max_tile_count> image_offsets{};  ///< Offsets in the scratch buffer.
  ChannelArray fill{};
};

/// Converts the `Histogram` at `input_reduction_offset` to a lookup table, one channel per thread. It
/// produces no image.
struct BuildEqualizeLut {};

using PixelSampler = std::variant<Copy, ReadInput, Resample, CropPadFlip, Warp, Convolve, Sharpen,
                                  MosaicTiles, BuildEqualizeLut>;

/// A Mix whose second image an earlier pass has computed.
struct Blend {
  int64_t other_offset = 0;  ///< An offset in the scratch buffer.
  Rect area;
  float weight = 1;
};

/// Copies the first channel to the other two.
struct BroadcastFirstChannel {};

using PixelOp =
    std::variant<ColorStep, Rescale, BroadcastFirstChannel, Blend, Erase, Noise, Equalize, Autocontrast>;

// A pass can compute one reduction over its output. The accumulators are integers that start at zero, so the
// result does not depend on the order of the atomic operations.

enum class ReductionKind { none, gray_sum, min_max, histogram };

struct GraySum {
  static constexpr float fixed_point_scale = 256;  ///< Accumulator units per intensity level.
  unsigned long long total;
};

/// For each channel, the maximum `encode_ordered_key` of the values and of their negations.
struct MinMax {
  std::array<unsigned, 3> max_keys;
  std::array<unsigned, 3> negated_min_keys;
};

struct Histogram {
  std::array<std::array<int, 256>, 3> counts;
  std::array<std::array<float, 256>, 3> lut;
};

/// A contiguous image outside the scratch buffer. Like uint8, int64 stores the values unscaled.
struct OutputImage {
  void* data = nullptr;
  DType dtype = DType::uint8;
  Layout layout = Layout::nhwc;
  int channel_count = 3;
};

struct Pass {
  PixelSampler sampler;
  Size size;
  int64_t input_offset = 0;  ///< An offset in the scratch buffer. Unused by ReadInput and MosaicTiles.
  Size input_size;
  ReductionKind input_reduction = ReductionKind::none;  ///< Read by the first op.
  int64_t input_reduction_offset = 0;                   ///< An offset in the tables.
  int first_op = 0;
  int op_count = 0;

  OutputImage output;  ///< If its `data` is null, the result goes to `output_offset` in the scratch buffer.
  Rescale output_rescale;  ///< Applied only when writing to `output`.
  int64_t output_offset = 0;
  ReductionKind output_reduction = ReductionKind::none;
  int64_t output_reduction_offset = 0;
};

/// The device buffers that all launches of one LaunchPlan share.
struct KernelBuffers {
  const Pass* passes = nullptr;
  const PixelOp* ops = nullptr;
  uint8_t* tables = nullptr;
  Texel* scratch = nullptr;
};

/// A range of independent passes that one kernel launch runs concurrently.
struct KernelLaunch {
  int first_pass = 0;
  int pass_count = 0;
  int blocks_per_pass = 0;
};

constexpr int threads_per_block = 256;
/// The number of consecutive pixels that a thread block processes in one iteration.
constexpr int pixels_per_tile = 8 * threads_per_block;

}  // namespace headrace::cuda
