// Distillation: a projection of the backbone's features matches the direction of a frozen teacher's features.

#include "core/error.hpp"
#include "distributed/torch_pch.hpp"
#include "tasks/common/single_view.hpp"
#include "tasks/evaluation.hpp"
#include "tasks/ssl/pretraining_task.hpp"

namespace headrace::ssl {
namespace {

struct DistillationOptions {
  explicit DistillationOptions(Options& options)
      : hidden_widths(options.get<std::vector<int>>(
            "projector", {2048}, "the widths of the projector's hidden layers", {1, 65536})),
        caches_features(options.get<bool>(
            "cache_teacher", false,
            "runs the teacher once per image, on the evaluation view, instead of on each training view")),
        teacher_image_size(options.get_optional<int>(
            "teacher_size", "the teacher's input size, in pixels; default: that of its pretraining",
            {1, 8192})),
        probe_options(options) {}

  std::vector<int> hidden_widths;
  bool caches_features;
  std::optional<int> teacher_image_size;
  ProbeOptions probe_options;
};

class Distillation : public PretrainingTask {
 public:
  Distillation(const TaskContext& context, const DistillationOptions& options)
      : PretrainingTask(context, options.probe_options, /*accepts_custom_model=*/false),
        caches_features_(options.caches_features),
        sample_count_(context.data.sample_count) {
    require_single_view(context.data);
    if (!context.teacher) return;
    teacher_ = *context.teacher;
    std::vector<int> widths = options.hidden_widths;
    widths.push_back(static_cast<int>(teacher_.feature_count));
    projector_ =
        register_module("projector", std::make_shared<Mlp>(context.layer_context, backbone_->features(),
                                                           widths, MlpOptions{.use_batch_norm = true}));
    recorded_checksum_ = register_buffer("teacher_checksum", at::full({}, teacher_.checksum, at::kLong));
  }

  bool supports_cuda_graph() const override { return caches_features_ || teacher_.supports_cuda_graph; }

  void visit_training_set(Evaluation& evaluation) override {
    require_same_teacher();
    const SampleRows rows = evaluation.collect_rows(teacher_.feature_count, [&](const Inputs& inputs) {
      return teacher_.compute_features(inputs.views[0]);
    });
    cached_features_ = rows.values.new_zeros({sample_count_, teacher_.feature_count})
                           .index_copy_(0, rows.indices, rows.values)
                           .to(recorded_checksum_.device());
    teacher_.compute_features = nullptr;  // This frees the network.
  }

  void on_batch_start(const TrainingProgress& /*progress*/) override {
    require_same_teacher();
    // A benchmark skips `visit_training_set`, and its steps cost the same with any targets.
    if (caches_features_ && !cached_features_.defined())
      cached_features_ = recorded_checksum_.new_ones({sample_count_, teacher_.feature_count}, at::kFloat);
  }

  at::Tensor targets(const Inputs& inputs) override {
    return caches_features_ ? get_sample_indices(inputs) : at::Tensor();
  }

 private:
  void require_same_teacher() {
    if (std::exchange(has_verified_teacher_, true)) return;
    if (!projector_)
      fail_input(
          "the task distill needs a teacher; set teacher.weights to a run, a file, timm/NAME or "
          "hf-hub:OWNER/NAME");
    if (recorded_checksum_.item<int64_t>() != teacher_.checksum)
      fail_input(
          "the teacher's weights differ from those that this run has trained with; restore teacher.weights, "
          "or start a new run");
  }

  // The loss is the mean of 2 - 2 cos.
  StepOutput compute_step(const LocalBatch& local_batch) override {
    const at::Tensor& images = local_batch.inputs.views[0];
    const at::Tensor teacher_features =
        caches_features_ ? cached_features_.index_select(0, local_batch.get_sample_targets().select(1, 0))
                         : local_batch.run_with_autocast([&] { return teacher_.compute_features(images); });
    const at::Tensor features =
        local_batch.run_with_autocast([&] { return backbone_->forward(images); }).unsqueeze(0);
    const at::Tensor outputs = local_batch.forward_head(*projector_, features)[0];
    const at::Tensor cosines =
        (l2_normalize(outputs) * l2_normalize(teacher_features.to(outputs.scalar_type()))).sum(1);
    return {(2 - 2 * cosines).sum() / local_batch.global_size, features};
  }

  bool caches_features_;
  int64_t sample_count_;
  bool has_verified_teacher_ = false;
  FrozenTeacher teacher_;
  std::shared_ptr<Mlp> projector_;  ///< Null without a teacher.
  at::Tensor recorded_checksum_;
  at::Tensor cached_features_;
};

}  // namespace

TaskPlan make_distillation_plan(Options& options) {
  const DistillationOptions task_options(options);
  TaskPlan plan = make_pretraining_plan(
      [=](const TaskContext& context) { return std::make_shared<Distillation>(context, task_options); },
      /*is_single_view=*/true);
  plan.has_teacher = true;
  plan.teacher_image_size = task_options.teacher_image_size;
  plan.needs_training_set_pass = task_options.caches_features;
  return plan;
}

}  // namespace headrace::ssl
