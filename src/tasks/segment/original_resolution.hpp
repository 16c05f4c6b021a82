#pragma once

// These functions map a view's logits to the pixels of the original image, at which masks are evaluated and
// predicted.

#include "nn/layers/segmentation_ops.hpp"
#include "tasks/task.hpp"

namespace headrace::segment {

/// A part of a view that the model processes at once.
struct Tile {
  Rect input;  ///< The pixels that the model receives, which overlap those of adjacent tiles.
  Rect core;   ///< The pixels whose logits come from this tile.
};

/// Returns tiles of at most `tile_size` pixels per side, whose cores partition a view of `view_size`.
std::vector<Tile> split_into_tiles(Size view_size, int tile_size);

/// The logits of one tile of one image.
class TileLogits {
 public:
  /// `logits` is float32 [h, w, classes], contiguous and on the host. Throws InputError if `view_transform`
  /// crops or rotates the image.
  TileLogits(at::Tensor logits, const Tile& tile, Size view_size, const ViewTransform& view_transform);

  /// Writes the most probable classes of the tile's core into `prediction`, a mask of the original image. If
  /// `target` is set, it also adds the core's class sums to `sums`.
  void write_prediction(Mask& prediction, const Mask* target = nullptr, double* sums = nullptr,
                        double focal_gamma = 0) const;
  /// Returns the logits [1, classes, H, W] of the core, interpolated as `write_prediction` does.
  at::Tensor upsample_logits(at::Device device) const;

 private:
  at::Tensor logits_;
  Rect region_;  ///< The core, in pixels of the original image.
  SegmentationLossArgs args_;
};

/// Returns `mask` as int64 [1, H, W], with ignored pixels labeled as in training batches.
at::Tensor convert_mask(const Mask& mask, int class_count);

}  // namespace headrace::segment
