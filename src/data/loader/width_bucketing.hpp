#pragma once

#include <atomic>
#include <span>

#include "data/loader/sampler.hpp"
#include "data/sources/source.hpp"
#include "data/transforms/transform_list.hpp"
#include "image/plan/plan.hpp"

namespace headrace {

/// The maximum width of a text line after its transforms, in pixels.
constexpr int max_line_width = 16384;

/// Returns the padded width of a text line: a multiple of 16 up to 128, and above that one of four widths per
/// power of two. This limits the number of shapes for which kernels are tuned and cached, for any dataset.
int round_up_to_bucket(int width);

/// Computes the output width of each text line without decoding it, so that all ranks agree on a batch's
/// width. It reads an image's header on first use. It is thread-safe and lock-free, and therefore fork-safe.
class WidthBucketer {
 public:
  WidthBucketer(SourcePtr source, std::vector<TransformList> views, uint64_t seed);

  /// Returns whether a view preserves the aspect ratio. Other views have a fixed size and need no padding.
  bool has_variable_width(size_t view_index) const { return has_variable_width_[view_index]; }
  /// Returns each sample's bucket in the first view, independent of its position, or 0 for a corrupt image.
  std::vector<int> compute_buckets(std::span<const int64_t> indices) const;
  /// Returns, for each view, the bucket of the widest line in the step's batch on any rank, or 0 if the view
  /// has a fixed width.
  std::vector<int> compute_padded_widths(const Sampler& sampler, const BatchSlice& slice) const;
  /// Pads the sample's plans to `widths` with zeros, and returns the unpadded width of the first plan. Throws
  /// InputError if a line is wider than `max_line_width`.
  int pad_plans(int64_t sample_index, std::span<Plan> plans, std::span<const int> widths) const;

 private:
  std::vector<Size> get_image_sizes(std::span<const int64_t> indices) const;
  /// Returns 0 if the transforms fail. The sample planner reports that error later.
  int compute_output_width(Size image_size, size_t view_index, Cursor cursor) const;

  SourcePtr source_;
  std::vector<TransformList> views_;
  uint64_t seed_;
  std::vector<bool> has_variable_width_;
  mutable std::vector<std::atomic<Size>> image_sizes_;
};

}  // namespace headrace
