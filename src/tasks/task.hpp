#pragma once

#include "image/annotation.hpp"
#include "nn/backbones/backbone.hpp"
#include "nn/custom_model.hpp"
#include "tasks/dataset_info.hpp"
#include "tasks/task_plan.hpp"

namespace headrace {

class CustomCriterion;
class Evaluation;
struct Batch;

/// One rank's slice of the global batch, on the model's device. It may be empty.
struct Inputs {
  std::vector<at::Tensor> views;  ///< [N, C, H, W], channels-last.
  at::Tensor labels;              ///< int64 [N], or soft labels [N, classes]. Undefined without labels.
  int64_t offset = 0;             ///< The index of the slice's first sample in the global batch.
  /// The number of samples in the global batch.
  int64_t global_size = 0;
  // These tensors are undefined if the dataset lacks the field.
  at::Tensor masks;    ///< int64 [N, H, W]
  at::Tensor vectors;  ///< float32 [N, classes]: multi-hot labels or numeric values.
  at::Tensor widths;   ///< int64 [N]: the width of each text line before padding.
  /// In training, the result of `Task::targets`, padded with rows of zeros to a power of two.
  at::Tensor targets;
  /// The batch on the host. A `loss` that is captured in a CUDA graph must not read it.
  const Batch* batch = nullptr;
  /// The index of each row in `batch`. Evaluation omits the substitutes for corrupt samples.
  std::vector<int64_t> batch_indices;
  /// A `python::SharedObject` with this rank's batch as the user's dataset collated it, on the device and in
  /// the compute dtype. It replaces `views` and the targets, and is null for a native batch. See
  /// `InputSpec::accepts_python_batches`.
  std::shared_ptr<void> python_batch;

  /// Returns pointers to the tensors that are defined.
  std::vector<at::Tensor*> get_defined_tensors() {
    std::vector<at::Tensor*> result;
    result.reserve(views.size() + 5);
    for (at::Tensor& view : views) result.push_back(&view);
    for (at::Tensor* field : {&labels, &masks, &vectors, &widths, &targets}) {
      if (field->defined()) result.push_back(field);
    }
    return result;
  }
};

/// One rank's contribution to a loss: a sum over its samples, divided by a count over all ranks.
struct Loss {
  at::Tensor objective;  ///< The scalar that is minimized.
  /// The logged terms. "loss" comes first, and the names are the same at every step.
  std::vector<std::pair<std::string, at::Tensor>> terms;
};

/// Declares that one child module is optimized separately from the rest of the model.
struct ParamGroupSpec {
  std::string module_name;
  /// Prefixes the names of the group's optimizer state in checkpoints. Each group that uses the recipe's
  /// optimizer needs a distinct, non-empty prefix.
  std::string state_prefix;
  bool has_constant_lr = false;  ///< If true, the learning rate stays at its peak.
  double lr_factor = 1;          ///< Multiplies `optimizer.lr`.
  /// If set, the module trains alongside the model without affecting it, as a linear probe does. It then uses
  /// SGD with momentum at this learning rate, scaled as `optimizer.lr` is, and is excluded from gradient
  /// clipping.
  std::optional<double> auxiliary_lr;
};

/// The names of the child modules that `backbone.weights` loads, and that `headrace export` writes except for
/// `heads`. A task may lack any of them, but needs `backbone` or `custom_model`. The modules of a checkpoint
/// are matched by these names.
struct TransferableModules {
  std::string backbone = "backbone";
  std::string custom_model = "model";  ///< The result of `TaskContext::model`, which replaces the backbone.
  std::string classifier = "fc";       ///< A linear layer, which is loaded if its shape matches.
  std::vector<std::string> heads = {"neck", "head"};  ///< Loaded only from a checkpoint of the same task.
  /// The name of the layers inside `heads` that keep their initial weights if the class count differs.
  std::string class_dependent_layer = "classifier";
  /// If defined, the task multiplies the outputs of `classifier` by the scale, and adds the shift. Exported
  /// weights include both.
  at::Tensor classifier_scale;
  at::Tensor classifier_shift;
  /// Whether `classifier` starts at zero if the backbone is loaded without it. Random weights would send
  /// gradients that are unrelated to the targets into the pretrained features.
  bool zeroes_new_classifier = false;
};

/// The position of a step in the training run.
struct TrainingProgress {
  int64_t epoch = 0;            ///< Zero-based.
  double fraction = 0;          ///< The fraction of all optimizer steps that precede this one.
  bool is_epoch_start = false;  ///< Whether the batch is the first of its epoch.
};

/// A model's predictions for one batch.
struct Prediction {
  at::Tensor embeddings;  ///< [N, features]. May be undefined.
  at::Tensor logits;      ///< [N, classes]. Undefined for a model without classes.
  /// The masks, boxes or text of each sample, in the pixel coordinates of the original images. It may be
  /// empty.
  std::vector<Annotation> annotations;
  /// [N, classes] in full precision: regressed values, or probabilities other than the softmax of `logits`.
  /// May be undefined.
  at::Tensor values;
};

/// A model with its loss and metrics. Its parameters and buffers are its entire state.
class Task : public torch::nn::Module {
 public:
  /// Returns this rank's loss. Runs under autocast. If `supports_cuda_graph` returns true, it must not
  /// synchronize with the device, and must launch the same kernels for all inputs of one shape.
  virtual Loss loss(const Inputs& inputs) = 0;
  /// Returns whether `loss` may be captured in a CUDA graph and replayed.
  virtual bool supports_cuda_graph() const { return true; }
  /// Returns the validation metrics. Runs under autocast, in evaluation mode and without gradients.
  virtual Metrics evaluate(Evaluation& evaluation) = 0;
  /// Returns the predictions for a batch, in the same mode as `evaluate`. The default throws InputError.
  virtual Prediction predict(const Inputs& inputs);
  /// Returns the named outputs of the exported model: by default, the embeddings, and the logits or the
  /// values. It is traced, so it may read only the first view and the widths, and must not branch on their
  /// values.
  virtual std::vector<std::pair<std::string, at::Tensor>> outputs(const Inputs& inputs);

  /// Returns [N, C, H, 3 * W]: the masked view, its reconstruction and the view itself, side by side. It runs
  /// in the same mode as `evaluate`. The result is undefined unless the task reconstructs its input.
  virtual at::Tensor reconstruct_images(const Inputs& /*inputs*/) { return {}; }

  /// Returns and clears the warnings from `loss` and `evaluate`. Each sample's warning is shown once.
  virtual std::vector<SampleWarning> take_warnings() { return {}; }

  /// Returns the parameter groups other than the default one, which holds all remaining parameters.
  virtual std::vector<ParamGroupSpec> get_param_groups() const { return {}; }
  virtual TransferableModules get_transferable_modules() const { return {}; }

  // The following hooks are not captured in a CUDA graph, so their work may differ between calls.

  /// Runs after the weights are initialized or loaded.
  virtual void on_weights_initialized() {}
  /// Runs before the first step of each process, also after a resume, with the training set under the
  /// evaluation view. Benchmarks skip it. See `TaskPlan::needs_training_set_pass`.
  virtual void visit_training_set(Evaluation& /*evaluation*/) {}
  /// Runs before each call of `loss`.
  virtual void on_batch_start(const TrainingProgress& /*progress*/) {}
  /// Returns variable-length targets, such as boxes or text, as one 2D tensor on the host. Runs before each
  /// call of `loss`.
  virtual at::Tensor targets(const Inputs& /*inputs*/) { return {}; }
  /// Runs after each optimizer step.
  virtual void on_optimizer_step(const TrainingProgress& /*progress*/) {}
};

/// A pretrained network that is not part of the task's state.
struct FrozenTeacher {
  /// Maps a view [N, C, H, W] to features [N, `feature_count`], with the network's own size and
  /// normalization.
  std::function<at::Tensor(const at::Tensor& images)> compute_features;
  int64_t feature_count = 0;
  int64_t checksum = 0;  ///< Identifies the weights.
  bool supports_cuda_graph = false;
};

/// The arguments from which a task is built.
struct TaskContext {
  LayerContext layer_context;
  DatasetInfo data;
  /// Creates a new instance of the recipe's backbone at each call.
  std::function<std::shared_ptr<Backbone>()> backbone;
  /// Creates a new instance of the recipe's custom `model` at each call. Empty if the recipe has none.
  std::function<std::shared_ptr<CustomModel>()> model;
  /// Calls `callback` with one batch of the training samples at `indices`, modulo the sample count. Repeated
  /// indices give equal rows. It is not collective, and a copy stays valid while the task exists. It is empty
  /// if the command has no training set.
  std::function<void(const std::vector<int64_t>& indices, const std::function<void(const Inputs&)>& callback)>
      visit_example_batch;
  /// The recipe's `loss` and `metrics`. Null if it has neither; see `TaskPlan::accepts_custom_criterion`.
  std::shared_ptr<CustomCriterion> criterion;
  uint64_t seed = 0;
  /// Set if the recipe has a `teacher`. The commands that use a trained run omit it.
  std::optional<FrozenTeacher> teacher;
};

TaskPlan make_classification_plan(Options& options);
TaskPlan make_text_recognition_plan(Options& options);

/// Returns the task registry. An executable adds custom tasks to it before it calls `run_program`.
Registry<TaskPlan>& tasks();

}  // namespace headrace
