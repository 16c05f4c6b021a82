#pragma once

#include "tasks/common/custom_criterion.hpp"
#include "tasks/common/custom_model_adapter.hpp"

namespace headrace {

/// The base class of the tasks with one output vector per image: a backbone and a linear layer, or a custom
/// model.
class ImageLevelTask : public Task {
 public:
  /// Returns a plan with the properties that these tasks share.
  static TaskPlan make_plan(std::function<std::shared_ptr<Task>(const TaskContext&)> build);
  /// Reads `freeze_backbone`.
  static bool parse_freeze_option(Options& options);

  void train(bool training) override;
  // A custom loss may normalize the outputs, which is undefined at zero.
  TransferableModules get_transferable_modules() const override {
    return {.zeroes_new_classifier = !has_custom_loss()};
  }

 protected:
  /// Throws InputError if the views or a custom model do not suit the task.
  ImageLevelTask(const TaskContext& context, int64_t output_count, bool freezes_backbone);

  bool has_custom_loss() const { return criterion_ && criterion_->has_loss(); }
  std::pair<at::Tensor, at::Tensor> compute_features_and_outputs(const Inputs& inputs) const;
  /// Applies the recipe's `loss` to the `outputs` and `targets` of all ranks.
  Loss compute_custom_loss(const Inputs& inputs, const at::Tensor& outputs, const at::Tensor& targets) const;

  std::shared_ptr<Backbone> backbone_;
  /// The adapter of a custom model, or null. If it is set, `backbone_` aliases it.
  std::shared_ptr<CustomModelAdapter> custom_model_;
  std::shared_ptr<CustomCriterion> criterion_;  ///< May be null.
  Collectives& collectives_;
  std::shared_ptr<Linear> head_;  ///< Null for a custom model.

 private:
  bool freezes_backbone_;
};

}  // namespace headrace
