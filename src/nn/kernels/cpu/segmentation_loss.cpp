#include "nn/kernels/cpu/segmentation_loss.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>
#include <vector>

#include "image/annotation.hpp"
#include "nn/kernels/interpolation_math.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nn/kernels/cpu/segmentation_loss.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include <hwy/aligned_allocator.h>
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#ifndef HEADRACE_NN_CPU_SEGMENTATION_LOSS_SHARED
#define HEADRACE_NN_CPU_SEGMENTATION_LOSS_SHARED
namespace headrace {
namespace {

constexpr int sum_count = static_cast<int>(ClassSum::count);

/// A unit of work: the rows in [`begin_row`, `end_row`) of one image, and the buffers for their results.
struct RowRange {
  int64_t image_index;
  int begin_row;
  int end_row;
  double* sums = nullptr;
  uint16_t* predictions = nullptr;
  const void* sum_gradients = nullptr;
  void* logit_gradients = nullptr;
};

}  // namespace
}  // namespace headrace
#endif

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Caches two rows of logits, upsampled to the mask's width, with one plane per class. A vector of pixels
/// then needs only one interpolation between the two rows, and no gather.
template <class Real>
class SegmentationLossKernel {
 public:
  SegmentationLossKernel(const SegmentationLossArgs& args, const RowRange& range)
      : args_(args),
        range_(range),
        class_count_(args.class_count),
        width_(args.x_axis.pixel_count),
        // An odd number of vectors per plane prevents cache set conflicts between the planes.
        pitch_(((width_ + lane_count - 1) / lane_count | 1) * lane_count),
        upsampled_rows_(allocate_zeros(2 * class_count_ * pitch_)),
        upsampled_gradients_(
            allocate_zeros(range.logit_gradients != nullptr ? 2 * class_count_ * pitch_ : 1)),
        labels_(allocate_zeros(pitch_)),
        predictions_(allocate_zeros(pitch_)),
        exponentials_(allocate_zeros(class_count_ * lane_count)),
        sums_(allocate_zeros(sum_count * class_count_ * lane_count)) {
    column_indices_.reserve(width_);
    for (int x = 0; x < width_; ++x) column_indices_.emplace_back(args.x_axis, x);
    std::fill_n(labels_.get(), pitch_, wide_ignore_label);
  }

  void process_range() {
    for (int y = range_.begin_row; y < range_.end_row; ++y) process_row(y);
    for (const int row : cached_rows_) flush_gradients(row);
    for (int sum_index = 0; range_.sums != nullptr && sum_index < sum_count * class_count_; ++sum_index)
      range_.sums[sum_index] =
          std::accumulate(&sums_[sum_index * lane_count], &sums_[sum_index * lane_count] + lane_count, 0.0);
  }

 private:
  using D = hn::CappedTag<Real, 16>;
  using V = hn::Vec<D>;
  using AlignedBuffer = hwy::AlignedFreeUniquePtr<Real[]>;
  static constexpr D d{};
  static constexpr int lane_count = hn::MaxLanes(D());

  static AlignedBuffer allocate_zeros(int64_t element_count) {
    AlignedBuffer buffer = hwy::AllocateAligned<Real>(element_count);
    std::fill_n(buffer.get(), element_count, 0);
    return buffer;
  }
  static HWY_INLINE void accumulate_vector(V value, Real* destination) {
    hn::Store(hn::Add(hn::Load(d, destination), value), d, destination);
  }

  int64_t get_slot_offset(int row) const { return row % 2 * class_count_ * pitch_; }
  int64_t get_logit_row_offset(int row) const {
    return (range_.image_index * args_.y_axis.logit_count + row) * args_.x_axis.logit_count * class_count_;
  }

  void load_logit_row(int row) {
    if (cached_rows_[row % 2] == row) return;
    flush_gradients(std::exchange(cached_rows_[row % 2], row));
    const Real* logits = static_cast<const Real*>(args_.logits) + get_logit_row_offset(row);
    for (int64_t k = 0; k < class_count_; ++k) {
      Real* upsampled_row = &upsampled_rows_[get_slot_offset(row) + k * pitch_];
      for (const LerpIndices<Real>& column : column_indices_) {
        const Real first = logits[column.first * class_count_ + k];
        *upsampled_row++ = first + column.weight * (logits[column.second * class_count_ + k] - first);
      }
    }
  }

  void flush_gradients(int row) {
    if (row < 0 || range_.logit_gradients == nullptr) return;
    Real* gradients = static_cast<Real*>(range_.logit_gradients) + get_logit_row_offset(row);
    Real* upsampled_row = &upsampled_gradients_[get_slot_offset(row)];
    for (int x = 0; x < width_; ++x) {
      const auto [first, second, weight] = column_indices_[x];
      for (int64_t k = 0; k < class_count_; ++k) {
        const Real gradient = upsampled_row[k * pitch_ + x];
        gradients[first * class_count_ + k] += gradient - weight * gradient;
        gradients[second * class_count_ + k] += weight * gradient;
      }
    }
    std::fill_n(upsampled_row, class_count_ * pitch_, 0);
  }

  void process_row(int y) {
    const LerpIndices<Real> row(args_.y_axis, y);
    load_logit_row(row.first);
    load_logit_row(row.second);
    const int64_t row_index = range_.image_index * args_.y_axis.pixel_count + y;
    if (args_.labels != nullptr) std::copy_n(args_.labels + row_index * width_, width_, labels_.get());
    for (int x = 0; x < width_; x += lane_count) {
      const V max_logit = interpolate_logits(row, x);
      if (args_.labels == nullptr) continue;
      const V label = hn::Load(d, &labels_[x]);
      const Softmax softmax = compute_softmax(max_logit, label);
      range_.logit_gradients != nullptr ? accumulate_gradients(row, x, label, softmax)
                                        : accumulate_sums(label, softmax);
    }
    if (range_.predictions != nullptr)
      std::copy_n(predictions_.get(), width_, range_.predictions + row_index * width_);
  }

  /// Writes the pixels' logits to `exponentials_` and their argmax to `predictions_`. Returns their maximum.
  HWY_INLINE V interpolate_logits(const LerpIndices<Real>& row, int x) {
    const Real* upper = &upsampled_rows_[get_slot_offset(row.first) + x];
    const Real* lower = &upsampled_rows_[get_slot_offset(row.second) + x];
    const V weight = hn::Set(d, row.weight);
    V max_logit = hn::Set(d, hwy::LowestValue<Real>());
    V predictions = hn::Zero(d);
    for (int64_t k = 0; k < class_count_; ++k) {
      const V first = hn::Load(d, upper + k * pitch_);
      const V logit = hn::MulAdd(weight, hn::Sub(hn::Load(d, lower + k * pitch_), first), first);
      hn::Store(logit, d, &exponentials_[k * lane_count]);
      predictions = hn::IfThenElse(hn::Gt(logit, max_logit), hn::Set(d, k), predictions);
      max_logit = hn::Max(logit, max_logit);
    }
    hn::Store(predictions, d, &predictions_[x]);
    return max_logit;
  }

  struct Softmax {
    V exp_sum;  ///< The sum of `exponentials_` over the classes.
    V scale;    ///< The factor from `exponentials_` to probabilities, or 0 for an ignored pixel.
    V margin;   ///< The maximum logit minus the label's logit.
  };

  HWY_INLINE Softmax compute_softmax(V max_logit, V label) {
    V exp_sum = hn::Zero(d);
    V margin = hn::Zero(d);
    for (int64_t k = 0; k < class_count_; ++k) {
      const V logit = hn::Sub(hn::Load(d, &exponentials_[k * lane_count]), max_logit);
      const V exponential = hn::Exp(d, logit);
      hn::Store(exponential, d, &exponentials_[k * lane_count]);
      exp_sum = hn::Add(exp_sum, exponential);
      // Exp maps NaN to 0, so this product propagates a NaN to the loss.
      const V is_label = hn::IfThenElseZero(hn::Eq(label, hn::Set(d, k)), hn::Set(d, 1));
      margin = hn::NegMulAdd(is_label, logit, margin);
    }
    return {exp_sum,
            hn::IfThenElseZero(hn::Lt(label, hn::Set(d, class_count_)), hn::Div(hn::Set(d, 1), exp_sum)),
            margin};
  }

  struct PixelLoss {
    V value;
    V derivative;  ///< With respect to the cross-entropy.
  };

  HWY_INLINE PixelLoss compute_pixel_loss(const Softmax& softmax) const {
    const V cross_entropy = hn::Add(hn::Log(d, softmax.exp_sum), softmax.margin);
    const V one = hn::Set(d, 1);
    if (args_.focal_gamma == 0) return {cross_entropy, one};
    const V gamma = hn::Set(d, args_.focal_gamma);
    const V probability = hn::Exp(d, hn::Neg(cross_entropy));
    const V complement = hn::Max(hn::Sub(one, probability), hn::Set(d, min_focal_complement));
    const V factor = hn::Exp(d, hn::Mul(gamma, hn::Log(d, complement)));
    const V ratio = hn::Div(hn::Mul(probability, cross_entropy), complement);
    return {hn::Mul(factor, cross_entropy), hn::Mul(factor, hn::MulAdd(gamma, ratio, one))};
  }

  HWY_INLINE void accumulate_sums(V label, const Softmax& softmax) {
    const V loss = compute_pixel_loss(softmax).value;
    for (int64_t k = 0; k < class_count_; ++k) {
      const auto get_sum_pointer = [&](ClassSum kind) {
        return &sums_[(static_cast<int>(kind) * class_count_ + k) * lane_count];
      };
      const auto is_label = hn::Eq(label, hn::Set(d, k));
      const V probability = hn::Mul(hn::Load(d, &exponentials_[k * lane_count]), softmax.scale);
      accumulate_vector(hn::IfThenElseZero(is_label, loss), get_sum_pointer(ClassSum::loss));
      accumulate_vector(hn::IfThenElseZero(is_label, probability), get_sum_pointer(ClassSum::overlap));
      accumulate_vector(probability, get_sum_pointer(ClassSum::predicted));
      accumulate_vector(hn::IfThenElseZero(is_label, hn::Set(d, 1)), get_sum_pointer(ClassSum::pixel_count));
    }
  }

  HWY_INLINE V load_sum_gradient(ClassSum kind, int64_t k) const {
    return hn::Set(d,
                   static_cast<const Real*>(range_.sum_gradients)[static_cast<int>(kind) * class_count_ + k]);
  }

  /// Accumulates the logit gradients. With w as the gradient of a pixel's loss and u as that of each
  /// probability p, a logit's gradient is p * (w + u - sum(p * u)), minus w for the label's logit.
  HWY_INLINE void accumulate_gradients(const LerpIndices<Real>& row, int x, V label, const Softmax& softmax) {
    const auto get_probability_gradient = [&](int64_t k) HWY_ATTR {
      return hn::Add(
          load_sum_gradient(ClassSum::predicted, k),
          hn::IfThenElseZero(hn::Eq(label, hn::Set(d, k)), load_sum_gradient(ClassSum::overlap, k)));
    };
    V loss_gradient = hn::Zero(d);
    V weighted_sum = hn::Zero(d);
    for (int64_t k = 0; k < class_count_; ++k) {
      loss_gradient =
          hn::IfThenElse(hn::Eq(label, hn::Set(d, k)), load_sum_gradient(ClassSum::loss, k), loss_gradient);
      weighted_sum =
          hn::MulAdd(hn::Load(d, &exponentials_[k * lane_count]), get_probability_gradient(k), weighted_sum);
    }
    if (args_.focal_gamma != 0)
      loss_gradient = hn::Mul(loss_gradient, compute_pixel_loss(softmax).derivative);
    const V shared_term = hn::NegMulAdd(weighted_sum, softmax.scale, loss_gradient);
    for (int64_t k = 0; k < class_count_; ++k) {
      const V probability = hn::Mul(hn::Load(d, &exponentials_[k * lane_count]), softmax.scale);
      const V gradient = hn::MulSub(probability, hn::Add(shared_term, get_probability_gradient(k)),
                                    hn::IfThenElseZero(hn::Eq(label, hn::Set(d, k)), loss_gradient));
      const V lower_gradient = hn::Mul(gradient, hn::Set(d, row.weight));
      accumulate_vector(hn::Sub(gradient, lower_gradient),
                        &upsampled_gradients_[get_slot_offset(row.first) + k * pitch_ + x]);
      accumulate_vector(lower_gradient, &upsampled_gradients_[get_slot_offset(row.second) + k * pitch_ + x]);
    }
  }

  SegmentationLossArgs args_;
  RowRange range_;
  int64_t class_count_;
  int width_;
  int64_t pitch_;
  AlignedBuffer upsampled_rows_;  ///< [2, class_count, pitch]: one even row and one odd row.
  AlignedBuffer upsampled_gradients_;
  AlignedBuffer labels_;
  AlignedBuffer predictions_;
  AlignedBuffer exponentials_;  ///< One vector per class.
  AlignedBuffer sums_;
  std::vector<LerpIndices<Real>> column_indices_;
  std::array<int, 2> cached_rows_{-1, -1};
};

void process_row_range(const SegmentationLossArgs& args, const RowRange& range) {
  args.dtype == KernelDType::float64 ? SegmentationLossKernel<double>(args, range).process_range()
                                     : SegmentationLossKernel<float>(args, range).process_range();
}

}  // namespace
}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {

HWY_EXPORT(process_row_range);

void segmentation_loss_forward(const SegmentationLossArgs& args, double* sums, uint16_t* predictions) {
  constexpr int range_row_count = 64;
  const auto range_kernel = HWY_DYNAMIC_DISPATCH(process_row_range);
  const int ranges_per_image = (args.y_axis.pixel_count + range_row_count - 1) / range_row_count;
  const int64_t sums_per_range = sum_count * args.class_count;
  std::vector<double> partial_sums(args.image_count * ranges_per_image * sums_per_range);
#pragma omp parallel for
  for (int64_t range_index = 0; range_index < args.image_count * ranges_per_image; ++range_index) {
    const int begin_row = range_index % ranges_per_image * range_row_count;
    range_kernel(args, {range_index / ranges_per_image, begin_row,
                        std::min(begin_row + range_row_count, args.y_axis.pixel_count),
                        &partial_sums[range_index * sums_per_range], predictions});
  }
  if (args.labels == nullptr) return;
  for (size_t index = 0; index < partial_sums.size(); ++index)
    sums[index % sums_per_range] += partial_sums[index];
}

void segmentation_loss_backward(const SegmentationLossArgs& args, const void* sum_gradients,
                                void* logit_gradients) {
  const auto range_kernel = HWY_DYNAMIC_DISPATCH(process_row_range);
#pragma omp parallel for
  for (int64_t image_index = 0; image_index < args.image_count; ++image_index)
    range_kernel(args,
                 {image_index, 0, args.y_axis.pixel_count, nullptr, nullptr, sum_gradients, logit_gradients});
}

}  // namespace headrace
#endif
