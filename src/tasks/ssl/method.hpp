#pragma once

#include "tasks/ssl/modules.hpp"
#include "tasks/ssl/pretraining_task.hpp"

namespace headrace::ssl {

/// The options that all joint-embedding methods share.
struct SslOptions {
  /// `default_widths` and `projector_options` are the method's default projector widths and architecture.
  SslOptions(Options& options, const std::vector<int>& default_widths, MlpOptions projector_options);

  std::vector<int> projector_widths;
  MlpOptions projector_options;
  ProbeOptions probe_options;
  bool supports_multi_crop = false;  ///< Whether the method accepts more than two views.
  /// Whether the student sees only the first view, and the teacher only the second.
  bool has_asymmetric_views = false;
};

/// Returns the option `key`, which lists the layer widths of a projector or predictor.
std::vector<int> parse_layer_widths(Options& options, std::string_view key,
                                    const std::vector<int>& default_value);
double parse_temperature(Options& options, double default_value);

/// Returns the outputs of `forward_function` as [views, N, D]. Consecutive views of one size share a forward
/// pass, and therefore its batch-norm statistics.
template <class ForwardFunction>
at::Tensor forward_views(at::ArrayRef<at::Tensor> views, ForwardFunction forward_function) {
  std::vector<at::Tensor> outputs;
  for (size_t begin = 0, end = 0; begin < views.size(); begin = end) {
    while (end < views.size() && views[end].sizes() == views[begin].sizes()) ++end;
    outputs.push_back(forward_function(at::cat(views.slice(begin, end - begin))));
  }
  return (outputs.size() == 1 ? outputs[0] : at::cat(outputs))
      .unflatten(0, {std::ssize(views), views[0].size(0)});
}

/// The base class of joint-embedding methods: a backbone and a projector, trained with the loss of a derived
/// class.
class Method : public PretrainingTask {
 public:
  void on_weights_initialized() final;
  void on_optimizer_step(const TrainingProgress& progress) final;

 protected:
  Method(const TaskContext& context, const SslOptions& ssl_options);

  StepOutput compute_step(const LocalBatch& local_batch) override;
  /// Returns this rank's contribution to the loss. `embeddings` is the projector's output, [views, N, D] in
  /// full precision. Autocast is disabled; `LocalBatch::forward_head` enables it for a head.
  virtual at::Tensor compute_objective(const at::Tensor& embeddings, const LocalBatch& local_batch) = 0;

  int64_t get_embedding_dim() const { return ssl_options_.projector_widths.back(); }
  /// Registers and returns a predictor MLP whose input and output have the embedding dimension.
  std::shared_ptr<Mlp> add_predictor(const TaskContext& context, std::vector<int> hidden_widths,
                                     const std::string& name = "predictor");
  /// Registers and returns a queue of `capacity` embeddings of each of `view_count` views.
  std::shared_ptr<EmbeddingQueue> add_queue(int64_t capacity, int64_t view_count = 1);
  /// Registers and returns a momentum (EMA) copy of the backbone and the projector.
  Teacher& add_teacher(const TaskContext& context, MomentumSchedule momentum_schedule);
  /// Returns the teacher's embeddings of the first two views, or of the second if the views are asymmetric.
  at::Tensor compute_teacher_embeddings(const LocalBatch& local_batch) const;

  // The projectors are null for a custom model.
  std::shared_ptr<Mlp> projector_;
  std::shared_ptr<Backbone> teacher_backbone_;
  std::shared_ptr<Mlp> teacher_projector_;

 private:
  SslOptions ssl_options_;
  std::shared_ptr<Teacher> teacher_;
};

/// Returns the plan of the method `Derived`, whose nested type `Settings` parses its options, given
/// `arguments`.
template <class Derived, class... Arguments>
TaskPlan make_method_plan(Options& options, Arguments... arguments) {
  const auto build_task =
      [settings = typename Derived::Settings{options, arguments...}](const TaskContext& context) {
        return std::make_shared<Derived>(context, settings);
      };
  return make_pretraining_plan(build_task, /*is_single_view=*/false);
}

TaskPlan make_all4one_plan(Options& options);
TaskPlan make_barlow_twins_plan(Options& options);
TaskPlan make_byol_plan(Options& options);
TaskPlan make_deepclusterv2_plan(Options& options);
TaskPlan make_dino_plan(Options& options);
TaskPlan make_dinov2_plan(Options& options);
TaskPlan make_mocov2plus_plan(Options& options);
TaskPlan make_mocov3_plan(Options& options);
TaskPlan make_nnbyol_plan(Options& options);
TaskPlan make_nnclr_plan(Options& options);
TaskPlan make_nnsiam_plan(Options& options);
TaskPlan make_ressl_plan(Options& options);
TaskPlan make_simclr_plan(Options& options);
TaskPlan make_simsiam_plan(Options& options);
TaskPlan make_supcon_plan(Options& options);
TaskPlan make_swav_plan(Options& options);
TaskPlan make_trip_plan(Options& options);
TaskPlan make_vibcreg_plan(Options& options);
TaskPlan make_vicreg_plan(Options& options);
TaskPlan make_wmse_plan(Options& options);

}  // namespace headrace::ssl
