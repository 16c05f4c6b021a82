#pragma once

#include "image/cpu/kernels.hpp"
#include "image/cpu/masks.hpp"
#include "image/geometric_targets.hpp"

namespace headrace {

/// Downscales and re-encodes images for storage. It is not thread-safe.
class Downscaler {
 public:
  /// Resizes the entire `image` so that its longer side is `max_side` pixels, and returns it as a JPEG.
  /// `mask`, if it is set, and `geometry` are transformed to match. The new mask is valid until the next
  /// call.
  std::vector<uint8_t> downscale_to_jpeg(const ImageView& image, int max_side, ImageView& mask,
                                         GeometricTargets& geometry);

  /// Like `downscale_to_jpeg`, but returns pixels with the sample type and channels of `image`, which are
  /// valid until the next call. NaN and values far outside `range` are clamped to it, so that they do not
  /// spread.
  ImageView downscale_to_pixels(const ImageView& image, IntensityRange range, int max_side, ImageView& mask,
                                GeometricTargets& geometry);

 private:
  Plan plan_resize(Size input_size, int channel_count, int max_side, Interpolation interpolation,
                   ImageView& mask, GeometricTargets& geometry);

  cpu::Scratch scratch_;
  Buffer planar_buffer_;
  Buffer input_plane_buffer_;
  Buffer pixel_buffer_;
  cpu::MaskTransformer mask_transformer_;
};

}  // namespace headrace
