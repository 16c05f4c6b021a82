#pragma once

#include <span>

#include "image/array.hpp"
#include "image/cpu/planar_image.hpp"
#include "image/plan/plan.hpp"

// There is one kernel per stage type, dispatched to the CPU's best Highway target. A kernel with a single
// image parameter works in place; `in` and `out` never overlap. Kernels allocate only from the scratch
// buffers.

namespace headrace::cpu {

/// The temporary buffers that one thread's kernels reuse: for filter weights, for a strip of rows, and for an
/// intermediate image.
struct Scratch {
  Buffer tables;
  Buffer strip;
  Buffer image;
};

/// The array size from which writes bypass the cache. Together with the prefetched batches, such an array
/// would evict the workers' data.
constexpr size_t min_streaming_bytes = size_t{4} << 20;

/// Copies with non-temporal stores. Call hwy::FlushStream before another thread reads the result.
void stream_bytes(const void* source, size_t size_bytes, void* destination);

/// The destination of one image in a batch.
struct OutputSlot {
  void* data = nullptr;
  DType dtype = DType::float32;
  Layout layout = Layout::nchw;
  bool bypass_cache = false;  ///< Set if the batch is too large to stay in the cache until it is read.
};

/// Applies `final_rescale`, converts to the output dtype and layout, and writes the image contiguously to
/// `slot`.
struct OutputWriter {
  Rescale final_rescale;
  OutputSlot slot;
  /// If `image` is only a band of the output, these are the numbers of rows above and below it.
  int rows_above = 0;
  int rows_below = 0;

  /// Writes rows [begin, end). Calls must cover all rows in order.
  void operator()(const PlanarImage& image, int begin, int end) const;
};

/// Resamples the 8-bit grayscale or RGB image `in`, which must cover the region that the stage reads and have
/// the channel count of `out`.
void apply_resample(const Resample& stage, const ImageView& in, const PlanarImage& out, Scratch& scratch);
void apply_resample(const Resample& stage, const PlanarImage& in, const PlanarImage& out, Scratch& scratch);
/// Resamples `in`, which is grayscale or has the channel count of `out`.
void apply_resample(const Resample& stage, const ImageView& in, const PackedImage& out, Scratch& scratch);
/// Returns whether `stage` only crops and flips.
constexpr bool keeps_scale(const Resample& stage) {
  return stage.x.extent == stage.x.resized_extent && stage.y.extent == stage.y.resized_extent;
}
/// Returns whether the faster `copy_region` can run `stage`.
constexpr bool is_copy_only(const Resample& stage) {
  return keeps_scale(stage) && stage.x.length >= max_lane_count;
}
/// Crops and flips without resizing. `out` receives the output rows that start at `top`.
void copy_region(const Resample& stage, const ImageView& in, const PlanarImage& out, int top = 0);

// The next two kernels read any sample type and channel count at full precision. They map `value_range` to
// [0, 255], clamp the samples outside it, and read NaN as its lower bound.

/// Runs a stage that `keeps_scale`. `out` receives the output rows that start at `top`.
void convert_samples(const Resample& stage, const ImageView& in, IntensityRange value_range,
                     const PlanarImage& out, Scratch& scratch, int top = 0);
void resample_samples(const Resample& stage, const ImageView& in, IntensityRange value_range,
                      const PlanarImage& out, Scratch& scratch);

void apply_crop_pad_flip(const CropPadFlip& stage, const PlanarImage& in, const PlanarImage& out);
void apply_warp(const Warp& stage, const PlanarImage& in, const PlanarImage& out);
void apply_displacement(const Displace& stage, const PlanarImage& in, const PlanarImage& out);

/// Returns whether the faster PackedImage overload of `apply_warp` can run `stage` on an input of
/// `input_size`.
constexpr bool supports_packed_warp(const Warp& stage, Size input_size) {
  return stage.interpolation == Interpolation::bilinear && input_size.width > 1 && input_size.height > 1;
}
/// Warps a packed image. `out` receives the output rows that start at `top`.
void apply_warp(const Warp& stage, const PackedImage& in, const PlanarImage& out, int top = 0);
/// Runs a bicubic warp on a grayscale or RGB image, faster than `apply_warp`. Returns false, and writes no
/// output, unless all values of `in` are within [0, 255].
bool try_apply_bicubic_warp(const Warp& stage, const PlanarImage& in, const PlanarImage& out, Buffer& buffer);
/// Packs `in`, clamped to [0, 255]. Returns false if clamping changed any value.
bool pack_image(const PlanarImage& in, const PackedImage& out);
/// Packs `in`, whose region must have the size of `out`.
void pack_image(const ImageView& in, const PackedImage& out);
void unpack_image(const PackedImage& in, const PlanarImage& out);
/// Fills the pixels that no tile covers. `tiles` must be sorted by x.
void fill_background(std::span<const Tile* const> tiles, const ChannelArray& fill, const PackedImage& out);

// If `writer` is not null, `apply_blur` and `apply_color_chain` pass it a few rows at a time, so that the
// memory writes overlap with the computation of the next rows.
void apply_blur(const Blur& stage, const PlanarImage& in, const PlanarImage& out, Scratch& scratch,
                const OutputWriter* writer = nullptr);
void apply_sharpen(const Sharpen& stage, const PlanarImage& in, const PlanarImage& out);

void apply_color_chain(const ColorChain& stage, const PlanarImage& image, bool is_high_precision,
                       const OutputWriter* writer = nullptr);
void apply_equalize(const PlanarImage& image, bool is_high_precision);
void apply_autocontrast(const PlanarImage& image, bool is_high_precision);
void apply_rescale(const Rescale& stage, const PlanarImage& image);
void apply_erase(const Erase& stage, const PlanarImage& image);
void apply_noise(Noise stage, const PlanarImage& image);
/// Blends `primary` with `other`. `out` may alias either input.
void apply_mix(const Mix& stage, const PlanarImage& primary, const PlanarImage& other,
               const PlanarImage& out);

}  // namespace headrace::cpu
