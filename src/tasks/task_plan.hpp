#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "core/config_node.hpp"
#include "data/sources/target_fields.hpp"
#include "tasks/metrics.hpp"

namespace headrace {

class Task;
struct SourceOptions;
struct TaskContext;

/// Describes the inputs of a task's model.
struct InputSpec {
  /// Whether the images are text lines, padded to a common width, with their widths in `Inputs::widths`.
  bool has_line_widths = false;
  /// Whether the size of an evaluation view may depend on the image. If it does, ONNX export uses dynamic
  /// axes.
  bool allows_dynamic_size = false;
  /// Whether the batches of a dataset with its own transforms arrive unchanged, as `Inputs::python_batch`.
  bool accepts_python_batches = false;
};

/// The content of `Task::predict`'s result, which selects the writer of `headrace predict`.
enum class PredictionType { labels, multiple_labels, values, masks, boxes, text };

/// Everything that a task declares before its model is built. This header does not need LibTorch.
struct TaskPlan {
  /// Builds the model. Throws InputError if the data does not suit the task.
  std::function<std::shared_ptr<Task>(const TaskContext&)> build;
  std::string default_views;        ///< The default of `data.views`, as YAML.
  std::string watched_metric;       ///< The default of `monitor`, without the "val/" prefix.
  bool needs_feature_bank = false;  ///< Whether evaluation also reads the training set, for kNN.
  MetricSpecs metric_specs;         ///< See `get_metric_spec` for metrics that are not declared.
  TargetFields required_fields;     ///< The targets that each of the task's datasets must have.
  InputSpec input_spec;
  PredictionType prediction_type = PredictionType::labels;
  /// Passes the task's options to the sources that need them. May be empty.
  std::function<void(SourceOptions&)> configure_sources;
  /// Derives the default evaluation view from the training views. If empty, `derive_evaluation_view` is used.
  std::function<ConfigNode(const ConfigNode&)> make_evaluation_view;
  /// The default of `data.val_batch_size`, if it should not depend on the global batch size.
  std::optional<int64_t> evaluation_batch_size;
  std::string default_backbone = "resnet18";
  bool accepts_custom_criterion = false;  ///< Whether the task uses `TaskContext::criterion`.
  bool needs_feature_maps = false;        ///< Whether the task calls `Backbone::enable_feature_maps`.
  bool reports_embeddings = false;        ///< Whether the report shows the embeddings and nearest neighbors.
  bool has_teacher = false;               ///< Whether the recipe may have a `teacher` section.
  /// The image size at which the teacher runs, if not that of its pretraining.
  std::optional<int> teacher_image_size;
  bool needs_training_set_pass = false;  ///< Whether the trainer calls `Task::visit_training_set`.
};

}  // namespace headrace
