#include "tasks/classify/image_level_task.hpp"

#include "core/error.hpp"
#include "distributed/torch_pch.hpp"
#include "tasks/common/single_view.hpp"

namespace headrace {

TaskPlan ImageLevelTask::make_plan(std::function<std::shared_ptr<Task>(const TaskContext&)> build) {
  constexpr const char* default_views = R"(
- {name: RandomResizedCrop, size: 224}
- RandomHorizontalFlip
- {name: Normalize, mean: 0.449, std: 0.226}
)";
  return {.build = std::move(build), .default_views = default_views, .accepts_custom_criterion = true};
}

bool ImageLevelTask::parse_freeze_option(Options& options) {
  return options.get<bool>("freeze_backbone", false, "trains only the last layer (linear evaluation)");
}

ImageLevelTask::ImageLevelTask(const TaskContext& context, int64_t output_count, bool freezes_backbone)
    : criterion_(context.criterion),
      collectives_(*context.layer_context.collectives),
      freezes_backbone_(freezes_backbone) {
  require_single_view(context.data);
  if (has_custom_loss()) register_module("loss", criterion_);
  if (!context.model) {
    backbone_ = register_module("backbone", context.backbone());
    head_ = register_module("fc", std::make_shared<Linear>(backbone_->features(), output_count));
    if (freezes_backbone) freeze_parameters(*backbone_);
    backbone_->train(!freezes_backbone);
    return;
  }
  backbone_ = custom_model_ = std::make_shared<CustomModelAdapter>(
      register_module("model", context.model()), fmt::format("logits [N, {}]", output_count));
  if (custom_model_->head_width() != output_count && (!has_custom_loss() || context.data.fields.has_vector)) {
    fail_input(
        "the model returns {} logits for each image, but data.train has {} classes; return one logit per "
        "class",
        custom_model_->head_width(), output_count);
  }
  if (freezes_backbone)
    fail_input(
        "task.freeze_backbone is true, but `model` replaces the backbone; use backbone.freeze instead");
}

// A frozen backbone stays in evaluation mode, so that its batch-norm statistics are frozen too.
void ImageLevelTask::train(bool training) {
  Task::train(training);
  backbone_->train(training && !freezes_backbone_);
}

std::pair<at::Tensor, at::Tensor> ImageLevelTask::compute_features_and_outputs(const Inputs& inputs) const {
  if (custom_model_) return custom_model_->forward_features_and_head(inputs.views[0]);
  const at::Tensor features = backbone_->forward(inputs.views[0]);
  return {features, head_->forward(features)};
}

Loss ImageLevelTask::compute_custom_loss(const Inputs& inputs, const at::Tensor& outputs,
                                         const at::Tensor& targets) const {
  const at::Tensor global_outputs = collectives_.all_gather(outputs, 0, inputs.offset, inputs.global_size);
  return criterion_->compute_loss(inputs, global_outputs,
                                  collectives_.all_gather(targets, 0, inputs.offset, inputs.global_size));
}

}  // namespace headrace
