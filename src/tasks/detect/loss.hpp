#pragma once

#include "tasks/detect/head_outputs.hpp"
#include "tasks/task.hpp"

namespace headrace::detect {

/// Returns the varifocal, GIoU and distribution focal (DFL) losses of PP-YOLOE (Xu et al., 2022), at the
/// anchor points that the task-aligned assigner of TOOD (Feng et al., 2021) assigns to each box. The losses
/// are normalized by the sum of the soft targets of all ranks, so this is a collective operation. The kernels
/// that it launches depend only on the input shapes.
///
/// `boxes` is float32 [rows, 6]: the image index in the local batch, the label, and the left, top, right and
/// bottom edges. Rows of zeros are padding, and are ignored.
Loss compute_detection_loss(const HeadOutputs& outputs, const at::Tensor& boxes, Collectives& collectives);

}  // namespace headrace::detect
