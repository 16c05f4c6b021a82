#include "data/transforms/transform_context.hpp"

namespace headrace {

void TransformContext::apply_transform(const Transform& transform) {
  is_stopped = is_stopped || &transform == stop_before;
  if (is_stopped) return;
  current_transform = &transform;
  if (transform.check_channel_count) transform.check_channel_count(plan.channel_count);
  transform.apply(*this);
}

void TransformContext::apply_transforms(const TransformList& transforms) {
  for (const TransformPtr& transform : transforms) apply_transform(*transform);
}

bool TransformContext::contains_stop_transform(const Transform& transform) const {
  return stop_before != nullptr && (&transform == stop_before ||
                                    std::ranges::any_of(transform.children, [&](const TransformPtr& child) {
                                      return contains_stop_transform(*child);
                                    }));
}

void TransformContext::record_parameters(
    std::initializer_list<std::pair<std::string_view, SampledParameters::Value>> parameters) const {
  if (sampled_parameters != nullptr) sampled_parameters->push_back({current_transform->name, parameters});
}

void TransformContext::record_rect(Rect rect) const {
  record_parameters({{"top", 1.0 * rect.y},
                     {"left", 1.0 * rect.x},
                     {"height", 1.0 * rect.height},
                     {"width", 1.0 * rect.width}});
}

bool check_channel_counts(const TransformList& transforms, int channel_count) {
  return std::ranges::all_of(transforms, [&](const TransformPtr& transform) {
    if (transform->check_channel_count) transform->check_channel_count(channel_count);
    return !transform->may_change_channel_count && check_channel_counts(transform->children, channel_count);
  });
}

TransformTraits merge_traits(const TransformList& transforms) {
  TransformTraits merged_traits;
  for (const TransformPtr& transform : transforms) {
    merged_traits.mixes_labels = merged_traits.mixes_labels || transform->traits.mixes_labels;
    merged_traits.mixed_class_count =
        std::max(merged_traits.mixed_class_count, transform->traits.mixed_class_count);
    merged_traits.normalizes = merged_traits.normalizes || transform->traits.normalizes;
    merged_traits.combines_samples = merged_traits.combines_samples || transform->traits.combines_samples;
    merged_traits.needs_epoch_count = merged_traits.needs_epoch_count || transform->traits.needs_epoch_count;
    merged_traits.calls_user_function =
        merged_traits.calls_user_function || transform->traits.calls_user_function;
    merged_traits.shared_view_offset =
        std::max(merged_traits.shared_view_offset, transform->traits.shared_view_offset);
    merged_traits.requires_text_lines =
        merged_traits.requires_text_lines || transform->traits.requires_text_lines;
  }
  return merged_traits;
}

}  // namespace headrace
