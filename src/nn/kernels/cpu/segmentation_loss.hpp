#pragma once

#include "nn/kernels/segmentation_args.hpp"

namespace headrace {

/// Accumulates into `sums`, [ClassSum::count, class_count], if `args.labels` is set. Unless `predictions` is
/// null, it writes each pixel's argmax there, as contiguous [image_count, y_axis.pixel_count,
/// x_axis.pixel_count]. Ties resolve to the lowest class index.
void segmentation_loss_forward(const SegmentationLossArgs& args, double* sums, uint16_t* predictions);

/// Accumulates into `logit_gradients`, given `sum_gradients`. Both have the type `args.dtype`.
void segmentation_loss_backward(const SegmentationLossArgs& args, const void* sum_gradients,
                                void* logit_gradients);

}  // namespace headrace
