#include "tasks/classify/vector_task.hpp"

#include "data/sources/source_options.hpp"
#include "distributed/torch_pch.hpp"

namespace headrace {

TaskPlan VectorTask::make_plan(std::function<std::shared_ptr<Task>(const TaskContext&)> build,
                               std::string default_label_type) {
  TaskPlan plan = ImageLevelTask::make_plan(std::move(build));
  plan.required_fields.has_vector = true;
  plan.configure_sources = [label_type = std::move(default_label_type)](SourceOptions& source_options) {
    if (source_options.tables.label_type == "auto") source_options.tables.label_type = label_type;
  };
  return plan;
}

Metrics VectorTask::evaluate(Evaluation& evaluation) {
  if (criterion_) criterion_->begin_evaluation();
  const SampleRows samples = evaluation.collect_rows(2 * std::ssize(class_names_), [&](const Inputs& inputs) {
    const at::Tensor outputs = compute_outputs(inputs);
    if (criterion_) criterion_->add_evaluation_batch(outputs, inputs.vectors);
    return at::cat({outputs.to(at::kFloat), inputs.vectors}, 1);
  });
  const std::vector<at::Tensor> columns = samples.values.to(at::kDouble).chunk(2, 1);
  const Metrics metrics = compute_metrics(columns[0], columns[1], samples, evaluation.details());
  return criterion_ ? criterion_->finish_evaluation(metrics) : metrics;
}

}  // namespace headrace
