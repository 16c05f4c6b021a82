#pragma once

// These functions manage the user's code that a recipe refers to, and the copies that a run stores. A
// reference is a file or a factory in `model`, `backbone`, `task`, `loss`, `metrics`, a dataset or a
// transform. All throw InputError.

#include <filesystem>
#include <string>

#include "core/config_node.hpp"

namespace headrace {

/// Returns whether the recipe's `backbone` or `model` is a user's module.
bool has_custom_network(ConfigNode recipe);
/// Returns whether the recipe refers to any code that the executable cannot run without Python.
bool needs_python(ConfigNode recipe);

/// Marks the recipe's references as supplied by a run, and not by the user.
void mark_code_as_stored(ConfigNode& recipe);
/// Returns `recipe` with each code file replaced by its copy in `checkpoint_directory`, and all references
/// marked as stored.
ConfigNode redirect_to_stored_code(ConfigNode recipe, const std::filesystem::path& checkpoint_directory);
/// Points the files of a run's recipe.yaml that are named like stored copies to `checkpoint_directory`.
void resolve_stored_copies(ConfigNode& recipe, const std::filesystem::path& checkpoint_directory);

/// Copies the recipe's code files to `checkpoint_directory`, and records that this account trusts its code.
/// Existing copies are kept unless `is_new_run`.
void store_code(ConfigNode recipe, const std::filesystem::path& checkpoint_directory, bool is_new_run);

/// Throws if this process would load stored code that this account has not trained: the recipe's, or the
/// copies in `resumed_checkpoint_directory`, which is empty if no run is resumed. Only rank 0 reads the code
/// of the model.
void require_trusted_code(ConfigNode recipe, const std::filesystem::path& resumed_checkpoint_directory,
                          bool is_main_rank);

/// Returns the name of a code file's role, such as "module", if it differs from the stored copy in anything
/// but its weights. Otherwise returns an empty string.
std::string find_changed_code(ConfigNode recipe, const std::filesystem::path& checkpoint_directory);

}  // namespace headrace
