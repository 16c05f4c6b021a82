#pragma once

#include <filesystem>

#include "cli/commands.hpp"
#include "core/config_node.hpp"

namespace headrace {

/// Prepares this process for the user's code in `recipe`. It throws InputError for stored code that is not
/// trusted. If the code needs Python, it replaces the executable with a Python worker that runs the same
/// command, and does not return. Call it before the command has any effect.
void prepare_for_code(const ConfigNode& recipe, const CommonArguments& common_arguments,
                      const std::filesystem::path& resumed_checkpoint_directory = {});

}  // namespace headrace
