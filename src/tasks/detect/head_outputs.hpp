#pragma once

#include "distributed/torch_pch.hpp"

namespace headrace::detect {

/// A detector's outputs at its P anchor points: the cells of all pyramid levels, in row-major order.
struct HeadOutputs {
  at::Tensor class_logits;  ///< [N, P, classes]
  /// [N, P, 4, bins]: the logits of the distances to the left, top, right and bottom edges. Bin i represents
  /// a distance of i strides.
  at::Tensor distance_logits;
  /// [P, 3] in full precision: each cell's center x, center y and stride, in pixels.
  at::Tensor anchor_points;
};

/// A detector's outputs at one pyramid level.
struct LevelOutputs {
  at::Tensor class_logits;     ///< [N, classes, H, W]
  at::Tensor distance_logits;  ///< [N, 4 x bins, H, W]
};

/// Flattens and concatenates `levels`, and computes their anchor points. `images` is the model's input.
HeadOutputs concatenate_levels(const std::vector<LevelOutputs>& levels, const at::Tensor& images);

/// Decodes `distance_logits` [..., 4, bins] at `anchor_points` [..., 3] to boxes [..., 4] (left, top, right,
/// bottom), in full precision.
at::Tensor decode_boxes(const at::Tensor& distance_logits, const at::Tensor& anchor_points);

}  // namespace headrace::detect
