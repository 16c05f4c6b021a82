#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/options.hpp"
#include "data/loader/loader.hpp"
#include "data/transforms/evaluation_view.hpp"
#include "tasks/task_plan.hpp"
#include "train/config/code_reference.hpp"
#include "train/optim/lr_scheduler.hpp"
#include "train/optim/optimizer_spec.hpp"

namespace headrace {

class Backbone;
struct LayerContext;

struct UpdateOptions {
  int accumulation_step_count;
  std::optional<double> clip_norm;
  std::optional<double> clip_value;
  std::optional<double> ema_decay;
};

struct CudaOptions {
  bool use_graphs;
  bool allow_tf32;
  bool use_autotune;
  bool is_deterministic;
  std::string backend;
};

struct DeviceOptions {
  std::string precision;
  std::string device_type;
  std::vector<int> device_indices;
  CudaOptions cuda;
  bool sync_batch_norm;
};

/// The part of a recipe that configures the model and its training step. Reading it is fast and opens no
/// data.
struct EngineConfig {
  /// Reads the keys of a recipe's top level that describe the task, the model, the optimizer and the device.
  /// Throws InputError.
  explicit EngineConfig(Options& recipe);

  /// Returns the evaluation view that matches the size and normalization of `training_views`. `framing`
  /// applies to tasks that evaluate on a center crop.
  ConfigNode make_default_evaluation_view(const ConfigNode& training_views,
                                          const EvaluationFraming& framing = {}) const;
  /// Returns the number of GPUs that the run may use on this node, or 0 if it trains on the CPU. Throws if a
  /// GPU is requested or present, but unusable. Initializes the CUDA driver, if there is one.
  int get_gpu_count() const;
  /// Returns the device of the process with `local_rank`. Initializes CUDA, if it is used.
  Device get_device(int local_rank) const;

  /// Returns `backbone.weights`, or else the name of a `model` on Hugging Face, or else an empty string.
  std::string get_initial_weights() const;

  TaskPlan task;
  /// Builds the built-in backbone. Empty if `custom_backbone` is set.
  std::function<std::shared_ptr<Backbone>(const LayerContext& context, int channel_count)> build_backbone;
  std::optional<CodeReference> custom_backbone;
  std::optional<CodeReference> custom_model;
  /// If set, `task` describes only the data, and has no `build` function.
  std::optional<CodeReference> custom_task;
  std::optional<CodeReference> custom_loss;
  std::optional<CodeReference> custom_metrics;
  std::string weights;  ///< The value of `backbone.weights`, or empty for random initialization.
  std::optional<std::string> weights_prefix;
  std::vector<std::string> frozen_patterns;  ///< The value of `backbone.freeze`.
  OptimizerSpec optimizer;
  LrScheduler lr_scheduler;
  UpdateOptions update_options;
  DeviceOptions device_options;
  bool use_compile;  ///< Whether training steps run the user's Python code through `torch.compile`.
  /// Describes the recipe's `teacher` as a classifier. Null if it has none.
  std::shared_ptr<const EngineConfig> teacher;

 private:
  /// Reads the members that describe the backbone from the section `key`.
  void parse_backbone(Options& recipe, std::string_view key, const char* help);
  void parse_teacher(Options& recipe);
};

/// Returns whether the built-in task that `recipe` names needs feature maps from its backbone.
bool needs_feature_maps(const ConfigNode& recipe);

/// Describes a task, backbone, optimizer or schedule that a recipe can select.
struct ComponentSchema {
  std::string kind;  ///< The recipe's key, such as "optimizer".
  std::string name;
  std::string help;
  std::vector<OptionSchema> option_schemas;
};
std::vector<ComponentSchema> get_component_schemas();

}  // namespace headrace
