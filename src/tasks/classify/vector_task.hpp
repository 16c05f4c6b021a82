#pragma once

#include "tasks/classify/image_level_task.hpp"
#include "tasks/evaluation.hpp"

namespace headrace {

/// The base class of the tasks whose target is one vector per image, with an element for each class name.
class VectorTask : public ImageLevelTask {
 public:
  /// Returns a plan whose tables are read with `default_label_type`, unless `data.label_type` is set.
  static TaskPlan make_plan(std::function<std::shared_ptr<Task>(const TaskContext&)> build,
                            std::string default_label_type);

  Metrics evaluate(Evaluation& evaluation) final;

 protected:
  VectorTask(const TaskContext& context, bool freezes_backbone)
      : ImageLevelTask(context, context.data.class_count, freezes_backbone),
        class_names_(context.data.class_names) {}

  /// Returns the outputs [N, classes] that the loss and the metrics compare with the targets.
  virtual at::Tensor compute_outputs(const Inputs& inputs) = 0;
  /// `outputs` and `targets` are float64 [samples, classes], in the order of `samples`.
  virtual Metrics compute_metrics(const at::Tensor& outputs, const at::Tensor& targets,
                                  const SampleRows& samples, EvaluationDetails& details) const = 0;

  std::vector<std::string> class_names_;
};

TaskPlan make_multilabel_plan(Options& options);
TaskPlan make_regression_plan(Options& options);

}  // namespace headrace
