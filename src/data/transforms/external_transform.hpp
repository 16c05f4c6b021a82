#pragma once

#include "data/external/user_function.hpp"
#include "data/transforms/transform_context.hpp"

namespace headrace {

/// Registers `function` and returns its ID. Views can refer to it as {function: ID} until it is destroyed.
int64_t register_user_function(const std::shared_ptr<const UserFunction>& function);

/// Returns whether a recipe's transform names code: a .pt file, or `package.module:factory`.
bool is_transform_code(const ConfigNode& transform);
/// Makes `function` the implementation of a recipe's `transform`. Parsing a view never loads code, so other
/// code that a view names fails only when it is applied.
void register_transform_code(const ConfigNode& transform, std::shared_ptr<const UserFunction> function);

/// Returns a view with one placeholder, which stands for the transforms inside a user's dataset and fails
/// when it is applied.
ConfigNode make_dataset_view();
/// Returns whether `view` starts with that placeholder.
bool is_dataset_view(const ConfigNode& view);

/// Returns the transform for {function: ID}, for code or for the placeholder, or nullopt for any other node.
/// Throws InputError if the ID is not registered.
std::optional<Transform> make_external_transform(const ConfigNode& transform);
/// Adds the evaluation form of code or of the placeholder. Returns false for any other transform.
bool derive_external_form(const ConfigNode& transform, EvaluationBuilder& builder);

}  // namespace headrace
