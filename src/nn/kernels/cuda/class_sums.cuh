#pragma once

// This header holds the kernels of the segmentation loss. They interpolate the logits on the fly, so the
// upsampled logits are never materialized. They use no atomics, so their reduction order is deterministic.

#include "nn/kernels/gpu_kernels.hpp"
#include "nn/kernels/interpolation_math.hpp"

namespace headrace {

constexpr int class_sum_block_size = 256;

__device__ inline float compute_exp(float value) { return __expf(value); }
__device__ inline double compute_exp(double value) { return exp(value); }

template <class Real>
__device__ Real interpolate_linear(Real first, Real second, Real fraction) {
  return fma(second - first, fraction, first);
}

template <class Real>
__device__ Real get_sum_gradient(const ClassSumArgs& args, ClassSum kind, int class_index) {
  return static_cast<const Real*>(
      args.sum_gradients)[static_cast<int>(kind) * args.inputs.class_count + class_index];
}

/// Returns the gradient with respect to one class's probability at a pixel, excluding the cross-entropy term.
template <class Real>
__device__ Real get_probability_gradient(const ClassSumArgs& args, int class_index, int label) {
  return get_sum_gradient<Real>(args, ClassSum::predicted, class_index) +
         (class_index == label ? get_sum_gradient<Real>(args, ClassSum::overlap, class_index) : 0);
}

/// Each thread processes one labeled pixel. The forward pass writes its log-sum-exp. The backward pass writes
/// the term of its logits' gradients that is proportional to their probabilities.
template <class Real, bool IsBackward>
__global__ void __launch_bounds__(class_sum_block_size) reduce_classes_kernel(const ClassSumArgs args) {
  const SegmentationLossArgs& inputs = args.inputs;
  const int x = blockIdx.y * blockDim.x + threadIdx.x;
  const int64_t pixel_index = int64_t{blockIdx.x} * inputs.x_axis.pixel_count + x;
  if (x >= inputs.x_axis.pixel_count || inputs.labels[pixel_index] >= inputs.class_count) return;
  const LerpIndices<Real> row(inputs.y_axis, blockIdx.x % inputs.y_axis.pixel_count);
  const LerpIndices<Real> column(inputs.x_axis, x);
  const int64_t image_index = blockIdx.x / inputs.y_axis.pixel_count;
  const auto get_corner = [&](int logit_row, int logit_column) {
    return static_cast<const Real*>(inputs.logits) +
           ((image_index * inputs.y_axis.logit_count + logit_row) * inputs.x_axis.logit_count +
            logit_column) *
               inputs.class_count;
  };
  const Real* corners[] = {get_corner(row.first, column.first), get_corner(row.second, column.first),
                           get_corner(row.first, column.second), get_corner(row.second, column.second)};
  const auto get_logit = [&](int index) {
    return interpolate_linear(interpolate_linear(corners[0][index], corners[1][index], row.weight),
                              interpolate_linear(corners[2][index], corners[3][index], row.weight),
                              column.weight);
  };
  Real& log_sum_exp = static_cast<Real*>(args.log_sum_exps)[pixel_index];
  if (IsBackward) {
    const int label = inputs.labels[pixel_index];
    Real factor = get_sum_gradient<Real>(args, ClassSum::loss, label);
#pragma unroll 4
    for (int index = 0; index < inputs.class_count; ++index)
      factor -=
          compute_exp(get_logit(index) - log_sum_exp) * get_probability_gradient<Real>(args, index, label);
    static_cast<Real*>(args.pixel_scratch)[pixel_index] = factor;
    return;
  }
  Real maximum = get_logit(0);
  Real sum = 1;
#pragma unroll 4
  for (int index = 1; index < inputs.class_count; ++index) {
    const Real logit = get_logit(index);
    const Real ratio = compute_exp(-fabs(logit - maximum));
    sum = logit > maximum ? fma(sum, ratio, Real{1}) : sum + ratio;
    maximum = logit > maximum ? logit : maximum;
  }
  log_sum_exp = maximum + log(sum);
}

/// Identifies one class of one logit, or of the cell to its lower right, by its flat index.
struct LogitPosition {
  __device__ LogitPosition(const SegmentationLossArgs& inputs, int64_t index)
      : cell(index / inputs.class_count),
        class_index(index % inputs.class_count),
        column(cell % inputs.x_axis.logit_count),
        row(cell / inputs.x_axis.logit_count % inputs.y_axis.logit_count),
        image_index(cell / inputs.x_axis.logit_count / inputs.y_axis.logit_count) {}

  int64_t cell;
  int class_index;
  int column;
  int row;
  int64_t image_index;
};

/// Returns the first pixel whose `LerpIndices::first` is at least `logit`.
__device__ inline int find_first_pixel(const AxisMapping& axis, int logit) {
  if (logit == 0) return 0;
  if (logit == axis.logit_count) return axis.pixel_count;
  int pixel = min(static_cast<int>((logit + 0.5 - axis.offset) / axis.scale), axis.pixel_count);
  while (pixel > 0 && LerpIndices<float>(axis, pixel - 1).first >= logit) --pixel;
  while (pixel < axis.pixel_count && LerpIndices<float>(axis, pixel).first < logit) ++pixel;
  return pixel;
}

/// Each thread processes one class of one cell. The forward pass writes its `ClassSum` values. The backward
/// pass writes the gradients of the cell's four corners.
template <class Real, bool IsBackward>
__global__ void __launch_bounds__(class_sum_block_size) reduce_cells_kernel(const ClassSumArgs args) {
  const SegmentationLossArgs& inputs = args.inputs;
  const int64_t index = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const LogitPosition position(inputs, index);
  if (position.image_index >= inputs.image_count) return;
  const Real* upper = static_cast<const Real*>(inputs.logits) + index;
  const Real* lower =
      upper +
      (position.row + 1 < inputs.y_axis.logit_count ? inputs.x_axis.logit_count * inputs.class_count : 0);
  const int right_offset = position.column + 1 < inputs.x_axis.logit_count ? inputs.class_count : 0;
  const int begin_x = find_first_pixel(inputs.x_axis, position.column);
  const int width = find_first_pixel(inputs.x_axis, position.column + 1) - begin_x;
  const int end_y = find_first_pixel(inputs.y_axis, position.row + 1);
  // The fraction is negative in the image's left margin, where only the first logit contributes.
  const auto first_fraction =
      static_cast<Real>(get_logit_coordinate(inputs.x_axis, begin_x) - position.column);
  const auto fraction_step = static_cast<Real>(inputs.x_axis.scale);
  const auto get_gradient = [&](ClassSum kind) {
    return IsBackward ? get_sum_gradient<Real>(args, kind, position.class_index) : 0;
  };
  const Real loss_gradient = get_gradient(ClassSum::loss);
  const Real overlap_gradient = get_gradient(ClassSum::overlap);
  const Real predicted_gradient = get_gradient(ClassSum::predicted);

  Real sums[4] = {};
  for (int y = find_first_pixel(inputs.y_axis, position.row); y < end_y; ++y) {
    const Real y_fraction = LerpIndices<Real>(inputs.y_axis, y).weight;
    const Real left_logit = interpolate_linear(upper[0], lower[0], y_fraction);
    const Real right_logit = interpolate_linear(upper[right_offset], lower[right_offset], y_fraction);
    const int64_t first_pixel =
        (position.image_index * inputs.y_axis.pixel_count + y) * inputs.x_axis.pixel_count + begin_x;
    const uint16_t* labels = inputs.labels + first_pixel;
    const Real* log_sum_exps = static_cast<const Real*>(args.log_sum_exps) + first_pixel;
    const Real* factors = IsBackward ? static_cast<const Real*>(args.pixel_scratch) + first_pixel : nullptr;
    Real row_sum = 0;
    Real right_sum = 0;
#pragma unroll 4
    for (int x = 0; x < width; ++x) {
      if (labels[x] >= inputs.class_count) continue;
      const bool is_label = labels[x] == position.class_index;
      const Real x_fraction = fmax(fma(static_cast<Real>(x), fraction_step, first_fraction), Real{0});
      const Real log_probability = interpolate_linear(left_logit, right_logit, x_fraction) - log_sum_exps[x];
      const Real probability = compute_exp(log_probability);
      if (IsBackward) {
        const Real gradient = probability * (factors[x] + predicted_gradient) +
                              (is_label ? probability * overlap_gradient - loss_gradient : 0);
        row_sum += gradient;
        right_sum += gradient * x_fraction;
      } else {
        sums[static_cast<int>(ClassSum::loss)] -= is_label ? log_probability : 0;
        sums[static_cast<int>(ClassSum::overlap)] += is_label ? probability : 0;
        sums[static_cast<int>(ClassSum::predicted)] += probability;
        sums[static_cast<int>(ClassSum::pixel_count)] += is_label ? 1 : 0;
      }
    }
    if (!IsBackward) continue;
    if (right_offset == 0) right_sum = 0;
    sums[0] += (row_sum - right_sum) * (1 - y_fraction);
    sums[1] += right_sum * (1 - y_fraction);
    sums[2] += (row_sum - right_sum) * y_fraction;
    sums[3] += right_sum * y_fraction;
  }
#pragma unroll
  for (int slot = 0; slot < 4; ++slot)
    static_cast<Real*>(args.cells)[(4 * position.cell + slot) * inputs.class_count + position.class_index] =
        sums[slot];
}

/// Sums each logit's gradient over the four cells of which it is a corner.
template <class Real>
__global__ void __launch_bounds__(class_sum_block_size) sum_corners_kernel(const ClassSumArgs args) {
  const SegmentationLossArgs& inputs = args.inputs;
  const int64_t index = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const LogitPosition position(inputs, index);
  if (position.image_index >= inputs.image_count) return;
  Real sum = 0;
  for (int corner = 0; corner < 4; ++corner) {
    if (position.row < corner / 2 || position.column < corner % 2) continue;
    const int64_t cell = position.cell - corner / 2 * inputs.x_axis.logit_count - corner % 2;
    sum +=
        static_cast<const Real*>(args.cells)[(4 * cell + corner) * inputs.class_count + position.class_index];
  }
  static_cast<Real*>(args.logit_gradients)[index] = sum;
}

}  // namespace headrace
