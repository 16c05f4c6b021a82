#pragma once

#include <functional>
#include <variant>

#include "core/options.hpp"
#include "core/random.hpp"
#include "data/sources/targets.hpp"
#include "data/transforms/evaluation.hpp"
#include "data/transforms/transform_list.hpp"
#include "image/plan/plan.hpp"

namespace headrace {

/// The parameters that one transform sampled, for `Loader::explain`.
struct SampledParameters {
  using Value = std::variant<double, std::string_view>;

  std::string_view transform_name;
  std::vector<std::pair<std::string_view, Value>> parameters;
};

struct UserFunction;

/// The state that is passed through the transforms of one view of one sample, while they build its plan.
struct TransformContext {
  Plan plan;
  PhiloxGenerator generator;        ///< The random generator of this sample and this view.
  PhiloxGenerator batch_generator;  ///< A generator that is identical for all samples of the global batch.
  uint64_t content_key = 0;         ///< Identifies the plan's current output within one loader.
  std::vector<WeightedLabel> labels;
  /// Plans the same view of the previous sample in the global batch, stopping before the given transform.
  std::function<TransformContext(const Transform&)> plan_mix_sample;
  /// Plans the same view of a sample that `key` selects from the entire epoch, stopping before the given
  /// transform.
  std::function<TransformContext(const Transform&, uint64_t key)> plan_extra_sample;
  /// Runs a user function on the plan's current output. `key` seeds the function's generator.
  std::function<void(TransformContext&, const UserFunction&, std::array<uint64_t, 2> key)> run_user_function;
  int64_t epoch = 0;
  int64_t epoch_count = 0;  ///< The number of epochs in the run, or 0 if it is unknown.
  std::vector<SampledParameters>* sampled_parameters = nullptr;

  const Transform* current_transform = nullptr;
  const Transform* stop_before = nullptr;
  bool is_stopped = false;

  void apply_transform(const Transform& transform);
  void apply_transforms(const TransformList& transforms);
  /// Returns whether `transform` is `stop_before` or contains it. A container must then select that branch,
  /// so that a mix sample or an extra sample is planned up to that transform.
  bool contains_stop_transform(const Transform& transform) const;
  /// Records that the current transform is applied with these `parameters`.
  void record_parameters(
      std::initializer_list<std::pair<std::string_view, SampledParameters::Value>> parameters = {}) const;
  void record_rect(Rect rect) const;
};

/// The static properties of a transform, which a loader needs before it runs the transform.
struct TransformTraits {
  bool mixes_labels = false;
  int mixed_class_count = 0;  ///< The length of a mixed label. 0 selects the source's class count.
  bool normalizes = false;
  bool combines_samples = false;     ///< Whether it combines the images and boxes of several samples.
  bool needs_epoch_count = false;    ///< Whether it is disabled at an epoch relative to the end of the run.
  bool requires_text_lines = false;  ///< Whether it processes text lines, whose batches are padded.
  bool calls_user_function = false;  ///< Whether it runs user code.
  /// The view draws the same random numbers as the view this many indices before it, if there is one.
  int shared_view_offset = 0;
};
TransformTraits merge_traits(const TransformList& transforms);

struct Transform {
  std::function<void(TransformContext&)> apply;
  TransformTraits traits;
  TransformList children;  ///< The transforms that a container applies.
  std::string_view name;
  /// If set, throws InputError unless the transform accepts an image with this many channels.
  std::function<void(int channel_count)> check_channel_count;
  bool may_change_channel_count = false;
};

/// Calls `Transform::check_channel_count` for an input with `channel_count` channels, up to the first
/// transform that may change that count. Returns false if there is such a transform.
bool check_channel_counts(const TransformList& transforms, int channel_count);

/// An entry of the transform registry. `make_transform` parses the options in torchvision's positional order.
struct TransformDefinition {
  std::string_view name;
  std::string_view help;
  Transform (*make_transform)(Options&);
  /// Adds the transform's replacement to a derived evaluation view. It is a reference, so that a definition
  /// without it does not compile.
  void (&derive_evaluation_form)(const ConfigNode& transform, EvaluationBuilder& builder);
};

std::vector<TransformDefinition> get_geometric_transforms();
std::vector<TransformDefinition> get_affine_transforms();
std::vector<TransformDefinition> get_perspective_transforms();
std::vector<TransformDefinition> get_elastic_transforms();
std::vector<TransformDefinition> get_random_resize_transforms();
std::vector<TransformDefinition> get_grid_mask_transforms();
std::vector<TransformDefinition> get_color_transforms();
std::vector<TransformDefinition> get_auto_augment_transforms();
std::vector<TransformDefinition> get_timm_transforms();
std::vector<TransformDefinition> get_mixup_transforms();
std::vector<TransformDefinition> get_detection_transforms();
std::vector<TransformDefinition> get_mosaic_transforms();
std::vector<TransformDefinition> get_container_transforms();

}  // namespace headrace
