#include "data/transforms/external_transform.hpp"

#include <map>
#include <mutex>

#include "core/error.hpp"

namespace headrace {
namespace {

using FunctionPtr = std::shared_ptr<const UserFunction>;

constexpr std::string_view placeholder_name = "DatasetTransforms";

std::mutex registry_mutex;
std::map<std::string, std::weak_ptr<const UserFunction>> registered_functions;
std::map<std::string, FunctionPtr> functions_by_code;
int64_t last_function_id = 0;

const std::string& get_transform_name(const ConfigNode& transform) {
  const ConfigNode* name = transform.find("name");
  return (name != nullptr ? *name : transform).text;
}

// A name alone is shorthand for a map with only that name.
std::string make_code_key(const ConfigNode& transform) {
  return transform.keys.size() > 1 ? to_inline_yaml(transform) : get_transform_name(transform);
}

FunctionPtr find_code_function(const ConfigNode& transform) {
  const std::lock_guard lock(registry_mutex);
  const auto entry = functions_by_code.find(make_code_key(transform));
  return entry != functions_by_code.end() ? entry->second : nullptr;
}

FunctionPtr get_registered_function(const ConfigNode& function_id) {
  const std::lock_guard lock(registry_mutex);
  FunctionPtr function = registered_functions[function_id.text].lock();
  if (!function) {
    fail_input("{}function is not a key of a transform; name Python code as package.module:factory",
               format_location(function_id));
  }
  return function;
}

Transform make_function_transform(const FunctionPtr& function) {
  const auto apply_transform = [function](TransformContext& context) {
    const std::array key{context.generator.generate_bits(), context.generator.generate_bits()};
    context.record_parameters();
    // A context that only computes a text line's width has no pixels.
    if (context.run_user_function) context.run_user_function(context, *function, key);
  };
  return {.apply = apply_transform,
          .traits = {.calls_user_function = true},
          .name = "Function",
          .may_change_channel_count = true};
}

Transform make_failing_transform(const std::string& message) {
  return {.apply = [message](TransformContext& /*context*/) { throw InputError(message); },
          .name = "Function"};
}

}  // namespace

int64_t register_user_function(const FunctionPtr& function) {
  const std::lock_guard lock(registry_mutex);
  std::erase_if(registered_functions, [](const auto& entry) { return entry.second.expired(); });
  registered_functions[std::to_string(++last_function_id)] = function;
  return last_function_id;
}

bool is_transform_code(const ConfigNode& transform) {
  const std::string& name = get_transform_name(transform);
  return name.ends_with(".pt") || name.find(':') != std::string::npos;
}

void register_transform_code(const ConfigNode& transform, FunctionPtr function) {
  const std::lock_guard lock(registry_mutex);
  functions_by_code[make_code_key(transform)] = std::move(function);
}

ConfigNode make_dataset_view() {
  return {.kind = ConfigNode::Kind::list, .items = {ConfigNode::make_scalar(std::string(placeholder_name))}};
}

bool is_dataset_view(const ConfigNode& view) {
  return !view.items.empty() && get_transform_name(view.items.front()) == placeholder_name;
}

std::optional<Transform> make_external_transform(const ConfigNode& transform) {
  if (get_transform_name(transform) == placeholder_name) {
    return make_failing_transform(
        "the run was trained on a dataset with its own transforms, which cannot be applied to other images; "
        "set data.val_views to the equivalent preprocessing, and data.views to train on raw images");
  }
  if (is_transform_code(transform)) {
    if (const FunctionPtr function = find_code_function(transform)) return make_function_transform(function);
    return make_failing_transform(
        fmt::format("the transform {} cannot be loaded; use a .pt file or package.module:factory",
                    make_code_key(transform)));
  }
  if (const ConfigNode* function_id = transform.find("function"))
    return make_function_transform(get_registered_function(*function_id));
  return {};
}

bool derive_external_form(const ConfigNode& transform, EvaluationBuilder& builder) {
  if (!is_transform_code(transform) && get_transform_name(transform) != placeholder_name) return false;
  const FunctionPtr function = find_code_function(transform);
  if (!function || !function->is_random) {
    builder.add_pixel_transform(transform);
  } else if (function->changes_size) {
    fail_input(
        "{}the transform {} is random and changes the image size, so no evaluation view can be derived from "
        "it; set data.val_views",
        format_location(transform), get_transform_name(transform));
  }
  return true;
}

}  // namespace headrace
