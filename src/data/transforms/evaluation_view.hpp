#pragma once

#include <optional>

#include "core/config_node.hpp"

namespace headrace {

/// Selects how a task resizes and crops its evaluation images.
struct EvaluationFraming {
  enum class Mode {
    center_crop,  ///< Each random crop becomes a center crop.
    full_image,   ///< Nothing is cropped, and output sizes may differ between images.
    letterbox,    ///< Nothing is cropped, and all outputs have the last size that the training view sets.
  };

  Mode mode = Mode::center_crop;
  /// The crop size divided by the resized size. The default is 7/8 for crops of 128 pixels or more, and 1
  /// otherwise.
  std::optional<double> crop_ratio;
  /// Whether the resize before the center crop sets both sides, and not only the shorter one.
  bool ignores_aspect_ratio = false;
};

/// Returns the evaluation forms of the transforms in the first of `training_views`, which must be valid for
/// `make_views`. Throws InputError if a transform has no deterministic form.
ConfigNode derive_evaluation_view(const ConfigNode& training_views, const EvaluationFraming& framing = {});

}  // namespace headrace
