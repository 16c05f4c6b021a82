#pragma once

#include "nn/backbones/vit.hpp"
#include "tasks/common/classification_ops.hpp"
#include "tasks/ssl/local_batch.hpp"

namespace headrace::ssl {

/// The options of the online evaluation.
struct ProbeOptions {
  explicit ProbeOptions(Options& options);

  double learning_rate;
  KnnOptions knn_options;
};

/// The base class of the tasks that train a backbone without labels. If the dataset has labels, the
/// backbone's features are evaluated by an online linear probe and by kNN.
class PretrainingTask : public Task {
 public:
  Loss loss(const Inputs& inputs) final;
  Metrics evaluate(Evaluation& evaluation) final;
  Prediction predict(const Inputs& inputs) final;
  std::vector<ParamGroupSpec> get_param_groups() const override;

 protected:
  struct StepOutput {
    at::Tensor loss;        ///< This rank's contribution.
    at::Tensor features;    ///< [views, N, features]. The probe trains on the first two views.
    at::Tensor embeddings;  ///< [views, N, D], which are monitored for a collapse. May be undefined.
  };

  /// If `accepts_custom_model` is true, a custom model replaces the backbone and the projector.
  PretrainingTask(const TaskContext& context, const ProbeOptions& probe_options, bool accepts_custom_model);

  /// Autocast is disabled; `LocalBatch::run_with_autocast` enables it for a network.
  virtual StepOutput compute_step(const LocalBatch& local_batch) = 0;

  /// Returns the generator for one view of the sample in `row`. It depends on the seed, the epoch and the
  /// sample's position in it, and not on the world size.
  PhiloxGenerator make_sample_generator(const Inputs& inputs, int64_t row, int64_t view_index = 0) const;

  /// The `CustomModelAdapter` of a custom model aliases it.
  std::shared_ptr<Backbone> backbone_;
  uint64_t seed_;

 private:
  ProbeOptions probe_options_;
  int64_t class_count_;
  Collectives& collectives_;
  std::shared_ptr<Linear> probe_;  ///< Null without labels.
};

constexpr std::string_view custom_head_description = "embeddings [N, D]";

/// Throws InputError unless `backbone` is a built-in vision transformer.
Vit& require_vit(Backbone& backbone);

/// Returns the samples' indices in the training set, as int64 [N, 1] on the host.
at::Tensor get_sample_indices(const Inputs& inputs);
/// Returns a uniformly random permutation of [0, `size`), as int64 on the host.
at::Tensor sample_permutation(PhiloxGenerator generator, int64_t size);

/// Returns a plan with the properties that these tasks share. It has two default views, or one if
/// `is_single_view`.
TaskPlan make_pretraining_plan(std::function<std::shared_ptr<Task>(const TaskContext&)> build,
                               bool is_single_view);

TaskPlan make_distillation_plan(Options& options);
TaskPlan make_mae_plan(Options& options);

}  // namespace headrace::ssl
