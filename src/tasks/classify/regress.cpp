// Regression of one or more numbers per image.

#include "data/sources/source.hpp"
#include "distributed/torch_pch.hpp"
#include "tasks/classify/vector_task.hpp"

namespace headrace {
namespace {

/// Returns the mean and the standard deviation of each target, as float32 [2, targets].
at::Tensor compute_target_statistics(const DatasetInfo& data) {
  const Source* source = data.training_set.get();
  if (source == nullptr || source->get_collated_dataset() != nullptr)
    return at::stack({at::zeros({data.class_count}), at::ones({data.class_count})});
  const at::Tensor targets = at::empty({source->size(), data.class_count});
  for (int64_t index = 0; index < source->size(); ++index)
    std::ranges::copy(source->get_targets(index).vector,
                      targets.data_ptr<float>() + index * data.class_count);
  const auto [deviations, means] = at::std_mean(targets.to(at::kDouble), 0, /*unbiased=*/false);
  return at::stack({means, at::where(deviations > 0, deviations, 1)}).to(at::kFloat);
}

/// The linear layer predicts standardized targets, so that one learning rate suits targets of any unit.
class RegressionTask : public VectorTask {
 public:
  RegressionTask(const TaskContext& context, std::string loss_name, bool freezes_backbone)
      : VectorTask(context, freezes_backbone), loss_name_(std::move(loss_name)) {
    const at::Tensor statistics = compute_target_statistics(context.data);
    target_means_ = register_buffer("target_mean", statistics[0].clone());
    target_deviations_ = register_buffer("target_std", statistics[1].clone());
  }

  Loss loss(const Inputs& inputs) override {
    const at::Tensor values = compute_outputs(inputs);
    if (has_custom_loss()) return compute_custom_loss(inputs, values, inputs.vectors);
    const at::Tensor loss =
        compute_losses(values - inputs.vectors).sum() / (inputs.global_size * values.size(1));
    return {loss, {{"loss", loss}}};
  }

  Prediction predict(const Inputs& inputs) final {
    const auto [features, outputs] = compute_features_and_outputs(inputs);
    const NoAutocastGuard no_autocast;
    return {.embeddings = features,
            .values = custom_model_ ? no_autocast(outputs)
                                    : no_autocast(outputs) * target_deviations_ + target_means_};
  }

  TransferableModules get_transferable_modules() const override {
    TransferableModules modules = VectorTask::get_transferable_modules();
    modules.classifier_scale = target_deviations_;
    modules.classifier_shift = target_means_;
    return modules;
  }

 private:
  at::Tensor compute_outputs(const Inputs& inputs) final { return predict(inputs).values; }

  at::Tensor compute_losses(const at::Tensor& errors) const {
    const at::Tensor magnitudes = (errors / target_deviations_.to(errors.device())).abs();
    if (loss_name_ == "huber") return at::where(magnitudes < 1, magnitudes.square() / 2, magnitudes - 0.5);
    return loss_name_ == "l1" ? magnitudes : magnitudes.square();
  }

  Metrics compute_metrics(const at::Tensor& outputs, const at::Tensor& targets, const SampleRows& samples,
                          EvaluationDetails& details) const override {
    const at::Tensor errors = outputs - targets;
    const at::Tensor squared_errors = errors.square().mean(0);
    const at::Tensor variances = targets.var(0, /*unbiased=*/false);
    // As in scikit-learn, R² of a constant target is 1 if the prediction is exact, and otherwise 0.
    const std::vector<std::pair<std::string, at::Tensor>> scores{
        {"mae", errors.abs().mean(0)},
        {"rmse", squared_errors.sqrt()},
        {"r2",
         at::where(variances > 0, 1 - squared_errors / variances, (squared_errors == 0).to(at::kDouble))}};
    const at::Tensor sample_losses = compute_losses(errors).mean(1);
    Metrics metrics{{"loss", sample_losses.mean().item<double>()}};
    for (const auto& [name, values] : scores) metrics.emplace_back(name, values.mean().item<double>());
    for (int64_t column = 0; column < errors.size(1); ++column) {
      ClassResult& result = details.classes.emplace_back(ClassResult{column, errors.size(0)});
      for (const auto& [name, values] : scores) {
        result.scores.emplace_back(name, values[column].item<double>());
        if (errors.size(1) > 1)
          metrics.emplace_back(name + "/" + get_unique_class_name(class_names_, column),
                               result.scores.back().second);
      }
    }
    details.score_unit = MetricUnit::number;
    details.worst_samples = samples.find_worst(sample_losses);
    return metrics;
  }

  std::string loss_name_;
  at::Tensor target_means_;
  at::Tensor target_deviations_;
};

}  // namespace

TaskPlan make_regression_plan(Options& options) {
  const std::string loss_name = options.get_choice(
      "loss", "mse", {"mse", "l1", "huber"}, "the loss of each error, in standard deviations of its target");
  const bool freezes_backbone = ImageLevelTask::parse_freeze_option(options);
  TaskPlan plan = VectorTask::make_plan(
      [=](const TaskContext& context) {
        return std::make_shared<RegressionTask>(context, loss_name, freezes_backbone);
      },
      "numeric");
  plan.watched_metric = "mae";
  plan.metric_specs = {{"mae", MetricDirection::minimize}, {"rmse", MetricDirection::minimize}, {"r2"}};
  plan.prediction_type = PredictionType::values;
  return plan;
}

}  // namespace headrace
