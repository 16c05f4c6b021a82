#pragma once

#include <functional>
#include <string>
#include <vector>
#include "data/loader/sampler.hpp"
#include "data/sources/targets.hpp"
#include "image/annotation.hpp"
#include "image/array.hpp"

namespace headrace {

struct Plan;

/// What user code needs to complete the targets that it holds for one sample.
struct SampleAttachments {
  GeometricTargets geometry;  ///< In the first view's pixels. `BatchTargets` has the boxes.
  /// The plans that compute the first view in sequence. Each user function ends one.
  std::vector<std::shared_ptr<const Plan>> plans;
};

/// One rank's slice of a global batch. The fields that the source does not provide are empty.
struct Batch {
  BatchSlice slice;
  std::vector<Array> views;  ///< [N, C, H, W] or [N, H, W, C], on the loader's device.
  Array indices;             ///< int64 [N], on the host: each sample's index in the source.
  BatchTargets targets;
  Array widths;  ///< int64 [N], on the host: each text line's width before padding.
  /// Whether text lines are padded, so that the width differs between batches.
  bool has_variable_width = false;
  /// For each sample, the mapping from its source image to the first view.
  std::vector<ViewTransform> view_transforms;
  std::vector<SampleAttachments> attachments;  ///< One per sample, with `returns_attachments`.
  /// The slots whose corrupt sample was replaced by a substitute, with OnError::skip.
  std::vector<int64_t> substituted_slots;
  /// Set instead of `views` and `targets` if a Python task receives a CollatedDataset's batch unchanged. It
  /// returns `Inputs::python_batch`, for a device such as "cuda:0" and a dtype such as "float32".
  std::function<std::shared_ptr<void>(const std::string& device, const std::string& dtype)>
      upload_python_batch;
};

/// A corrupt sample that a substitute replaced, with OnError::skip.
struct SkippedSample {
  int64_t index;
  std::string reason;  ///< The error message, which names the sample.
};

}  // namespace headrace
