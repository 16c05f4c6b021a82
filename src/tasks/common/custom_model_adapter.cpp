#include "tasks/common/custom_model_adapter.hpp"

#include <fmt/ranges.h>

#include "core/error.hpp"
#include "distributed/torch_pch.hpp"
#include "nn/custom/custom_module.hpp"

namespace headrace {

CustomModelAdapter::CustomModelAdapter(std::shared_ptr<CustomModel> model, std::string_view head_description)
    : model_(std::move(model)) {
  const CustomModule& module = dynamic_cast<const ProbedModel&>(*model_).get_custom_module();
  const auto& shapes = module.output_shapes();
  if (shapes.size() > 2 || shapes.front().size() != 1 || shapes.back().size() != 1) {
    fail_input(
        "{} returns {} for each image; this task needs a model that returns {}, optionally preceded by "
        "features [N, F]",
        module.name(), fmt::join(shapes, ", "), head_description);
  }
  feature_count_ = shapes.front()[0];
  head_width_ = shapes.back()[0];
}

std::pair<at::Tensor, at::Tensor> CustomModelAdapter::forward_features_and_head(
    const at::Tensor& images) const {
  const std::vector<at::Tensor> outputs = model_->forward({images});
  return {outputs.at(0), outputs.back()};
}

}  // namespace headrace
