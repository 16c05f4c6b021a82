#pragma once

#include "data/transforms/evaluation_view.hpp"

namespace headrace {

/// Builds an evaluation view from the evaluation forms of a training view's transforms. An evaluation form is
/// the deterministic replacement of a transform. Each transform is passed as its recipe entry.
struct EvaluationBuilder {
  using Mode = EvaluationFraming::Mode;

  /// Adds the evaluation form that the registry declares for `transform`.
  void add_evaluation_form(const ConfigNode& transform);
  /// Adds a transform that changes pixel values.
  void add_pixel_transform(ConfigNode transform);
  /// Adds a transform that resizes the image without cropping it. Letterbox mode ignores it.
  void add_resize(ConfigNode transform);
  /// Adds a CenterCrop or a Letterbox to `size`, according to the mode. Full-image mode adds nothing.
  void add_crop(const ConfigNode& size);
  /// Adds a transform that fits the entire image into a fixed size.
  void add_letterbox(ConfigNode transform);
  ConfigNode build_view() const;

  EvaluationFraming framing;
  std::vector<ConfigNode> transforms;
  std::optional<ConfigNode> letterbox;  ///< The only geometric transform of letterbox mode.
};

/// Returns the entry {name, size}, with the `interpolation` and `antialias` options of `source_transform`.
ConfigNode make_sized_transform(const std::string& name, ConfigNode size,
                                const ConfigNode& source_transform = {});
/// Returns a Resize of the shorter side to the geometric mean of `min_side` and `max_side`.
ConfigNode make_mean_resize(double min_side, double max_side, const ConfigNode& source_transform);
/// Returns the integers under `key`, which `transform` must have.
std::vector<int> parse_dimensions(const ConfigNode& transform, std::string_view key);
/// Returns whether `transform` sets its probability `p` to 1.
bool is_always_applied(const ConfigNode& transform);

// The evaluation forms that several transforms share.

/// Adds nothing, because evaluation omits augmentations.
void omit_transform(const ConfigNode& transform, EvaluationBuilder& builder);
/// Adds `transform` unchanged. It must be a deterministic change of pixel values.
void keep_pixel_transform(const ConfigNode& transform, EvaluationBuilder& builder);
/// Adds `transform`, a change of pixel values, only if `p` is 1, which makes it deterministic.
void keep_if_always_applied(const ConfigNode& transform, EvaluationBuilder& builder);
/// Adds a crop to the option `size` of `transform` (see `EvaluationBuilder::add_crop`).
void derive_center_crop(const ConfigNode& transform, EvaluationBuilder& builder);

}  // namespace headrace
