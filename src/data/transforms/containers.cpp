// Implements the transforms that contain other transforms.

#include <numeric>
#include <set>

#include "core/error.hpp"
#include "data/transforms/arguments.hpp"
#include "data/transforms/registry.hpp"

namespace headrace {
namespace {

TransformList parse_transforms(Options& options) {
  return make_view(options.get_raw("transforms", "a list of transforms", true),
                   options.get_full_key("transforms"));
}

// A sample can be mixed only if its mix sample is mixed too, so that choice uses the batch's generator.
PhiloxGenerator& select_generator(TransformContext& context, const TransformTraits& traits) {
  return traits.mixes_labels ? context.batch_generator : context.generator;
}

Transform make_compose(Options& options) {
  const TransformList transforms = parse_transforms(options);
  return {[transforms](TransformContext& context) { context.apply_transforms(transforms); },
          merge_traits(transforms), transforms};
}

Transform make_random_apply(Options& options) {
  const TransformList transforms = parse_transforms(options);
  const double probability = parse_probability(options);
  const TransformTraits traits = merge_traits(transforms);
  const auto apply_transform = [=](TransformContext& context) {
    if (select_generator(context, traits).sample_bernoulli(probability) ||
        context.contains_stop_transform(*context.current_transform))
      context.apply_transforms(transforms);
  };
  return {apply_transform, traits, transforms};
}

Transform make_random_choice(Options& options) {
  const TransformList transforms = parse_transforms(options);
  auto cumulative_weights =
      options
          .get_optional<std::vector<double>>("p", "a weight for each transform; equal by default", {0, 1e9})
          .value_or(std::vector(transforms.size(), 1.0));
  std::partial_sum(cumulative_weights.begin(), cumulative_weights.end(), cumulative_weights.begin());
  if (transforms.empty() && !options.is_collecting_schema())
    options.reject_value("transforms", "specify at least one transform");
  if (cumulative_weights.size() != transforms.size() ||
      (!cumulative_weights.empty() && cumulative_weights.back() <= 0))
    options.reject_value("p", "specify one weight per transform, not all 0");
  const TransformTraits traits = merge_traits(transforms);
  const auto apply_transform = [=](TransformContext& context) {
    const double random_weight =
        select_generator(context, traits).sample_uniform(0, cumulative_weights.back());
    for (const TransformPtr& transform : transforms) {
      if (context.contains_stop_transform(*transform)) return context.apply_transform(*transform);
    }
    context.apply_transform(*transforms[std::upper_bound(cumulative_weights.begin(),
                                                         cumulative_weights.end() - 1, random_weight) -
                                        cumulative_weights.begin()]);
  };
  return {apply_transform, traits, transforms};
}

void derive_child_forms(const ConfigNode& container, EvaluationBuilder& builder) {
  for (const ConfigNode& transform : container.find("transforms")->items)
    builder.add_evaluation_form(transform);
}

[[noreturn]] void reject_random_normalization(const ConfigNode& container) {
  fail_input(
      "{}{} normalizes training samples in different ways, so no evaluation view can be derived from it; "
      "move Normalize out of it, or set data.val_views",
      format_location(container), container.find("name")->text);
}

// Returns the normalizing transforms of an evaluation view as text, for comparison.
std::string describe_normalization(ConfigNode view) {
  std::erase_if(view.items, [](const ConfigNode& transform) {
    return !merge_traits(make_view({.kind = ConfigNode::Kind::list, .items = {transform}}, "")).normalizes;
  });
  return to_inline_yaml(view);
}

void derive_optional_forms(const ConfigNode& container, EvaluationBuilder& builder) {
  if (is_always_applied(container)) return derive_child_forms(container, builder);
  Options options(container);
  if (parse_probability(options) > 0 && merge_traits(parse_transforms(options)).normalizes)
    reject_random_normalization(container);
}

// A choice with a branch that evaluation omits is an augmentation, so evaluation omits the entire choice.
void derive_most_probable_form(const ConfigNode& container, EvaluationBuilder& builder) {
  const std::vector<ConfigNode>& branches = container.find("transforms")->items;
  const auto weights = Options(container).get_optional<std::vector<double>>("p", "").value_or(
      std::vector(branches.size(), 1.0));
  std::set<std::string> normalizations;
  bool has_omitted_branch = false;
  for (size_t index = 0; index < branches.size(); ++index) {
    if (weights[index] == 0) continue;
    const ConfigNode view =
        derive_evaluation_view({.kind = ConfigNode::Kind::list, .items = {branches[index]}}, builder.framing);
    has_omitted_branch |= view.items.empty();
    normalizations.insert(describe_normalization(view));
  }
  if (normalizations.size() > 1) reject_random_normalization(container);
  if (!has_omitted_branch)
    builder.add_evaluation_form(branches[std::ranges::max_element(weights) - weights.begin()]);
}

}  // namespace

std::vector<TransformDefinition> get_container_transforms() {
  return {
      {"Compose", "Applies a list of transforms in order.", make_compose, derive_child_forms},
      {"RandomApply", "Applies a list of transforms, or none of them.", make_random_apply,
       derive_optional_forms},
      {"RandomChoice", "Applies one of a list of transforms.", make_random_choice, derive_most_probable_form},
  };
}

}  // namespace headrace
