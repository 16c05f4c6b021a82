#pragma once

#include "nn/kernels/kernels.hpp"

namespace headrace {

/// The per-class sums over labeled pixels from which the segmentation losses are computed.
enum class ClassSum {
  loss,         ///< The class's negative log-probability, summed over the pixels with its label.
  overlap,      ///< The class's probability, summed over the pixels with its label.
  predicted,    ///< The class's probability, summed over all labeled pixels.
  pixel_count,  ///< The number of pixels with the class's label.
  count
};

/// The lower bound of 1 - p in the focal loss, which keeps its gradient finite.
constexpr double min_focal_complement = 1e-7;

/// Maps pixel coordinates to logit coordinates along one axis: `x` maps to `x * scale + offset`. Both
/// coordinates are measured from the outer edge of the first element.
struct AxisMapping {
  int logit_count = 0;
  int pixel_count = 0;
  double scale = static_cast<double>(logit_count) / pixel_count;
  double offset = 0;
};

/// The arguments of the kernels that fuse bilinear upsampling of logits to the mask size, softmax and the
/// class sums. The upsampled logits are never materialized. The CPU kernels upsample one row at a time on the
/// OpenMP threads, each with a few rows of scratch memory, and their results do not depend on the thread
/// count.
struct SegmentationLossArgs {
  KernelDType dtype = KernelDType::float32;  ///< float32 or float64.
  int64_t image_count = 0;
  int class_count = 0;
  AxisMapping y_axis;
  AxisMapping x_axis;
  /// Contiguous [image_count, y_axis.logit_count, x_axis.logit_count, class_count].
  const void* logits = nullptr;
  /// Null, or contiguous [image_count, y_axis.pixel_count, x_axis.pixel_count]. Labels >= `class_count` are
  /// ignored.
  const uint16_t* labels = nullptr;
  /// Multiplies a pixel's loss by (1 - p)^gamma, where p is its label's probability. Only for the CPU
  /// kernels.
  double focal_gamma = 0;
};

}  // namespace headrace
