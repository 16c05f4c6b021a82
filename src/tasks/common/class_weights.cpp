#include "tasks/common/class_weights.hpp"

#include "core/error.hpp"
#include "data/sources/source.hpp"
#include "distributed/torch_pch.hpp"

namespace headrace {

ClassWeights::ClassWeights(Options& options, std::string_view help) {
  const ConfigNode node = options.get_raw("class_weights", help);
  is_balanced_ = node.text == "balanced";
  if (is_balanced_ || node.kind == ConfigNode::Kind::null) return;
  if (node.items.empty())
    options.reject_value("class_weights", "use balanced, or a list with one number per class");
  ConfigNode section;
  section["class_weights"] = node;
  weights_ = Options(section, "task").get_required<std::vector<double>>("class_weights", "", {0, 1e9});
  if (std::ranges::max(weights_) == 0)
    options.reject_value("class_weights", "set at least one class to a weight above 0");
}

at::Tensor ClassWeights::compute_weights(
    const DatasetInfo& data,
    const std::function<at::Tensor(const at::Tensor&, int64_t)>& compute_balanced) const {
  if (!weights_.empty()) {
    if (std::ssize(weights_) == data.class_count) return at::tensor(weights_, at::kDouble);
    fail_input("task.class_weights has {} values; specify one for each of the {} classes", weights_.size(),
               data.class_count);
  }
  if (!is_balanced_ || !data.training_set) return {};
  const Source& source = *data.training_set;
  if (source.get_collated_dataset() != nullptr)
    fail_input("task.class_weights is balanced, but data.train has its own transforms; list the weights");
  std::vector<double> class_counts(data.class_count);
  for (int64_t index = 0; index < source.size(); ++index) {
    const Targets targets = source.get_targets(index);
    if (!data.fields.has_vector) ++class_counts.at(targets.label);
    for (size_t label = 0; label < targets.vector.size(); ++label)
      class_counts[label] += targets.vector[label];
  }
  return compute_balanced(at::tensor(class_counts, at::kDouble).clamp_min(1), source.size());
}

}  // namespace headrace
