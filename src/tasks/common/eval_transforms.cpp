#include "tasks/common/eval_transforms.hpp"

#include "data/transforms/evaluation_view.hpp"

namespace headrace {

std::vector<std::pair<std::string, ConfigNode>> list_named_transforms(const ConfigNode& views) {
  const bool is_nested = !views.items.empty() && views.items[0].kind == ConfigNode::Kind::list;
  std::vector<std::pair<std::string, ConfigNode>> transforms;
  for (const ConfigNode& transform : (is_nested ? views.items[0] : views).items) {
    const ConfigNode* name = transform.kind == ConfigNode::Kind::scalar ? &transform : transform.find("name");
    if (name != nullptr) transforms.emplace_back(name->text, transform);
  }
  return transforms;
}

ConfigNode derive_full_image_view(const ConfigNode& training_views) {
  return derive_evaluation_view(training_views, {.mode = EvaluationFraming::Mode::full_image});
}

ConfigNode derive_letterbox_view(const ConfigNode& training_views) {
  return derive_evaluation_view(training_views, {.mode = EvaluationFraming::Mode::letterbox});
}

}  // namespace headrace
