#pragma once

// Runs TorchScript files in LibTorch's interpreter, which needs no Python. `name` identifies the file in
// error messages, and invalid files throw InputError.

#include <memory>
#include <string>

namespace headrace {

class ModuleRuntime;

/// `available_input_count` is the number of tensors that the task can pass to `forward`.
std::unique_ptr<ModuleRuntime> load_torchscript_module(const std::string& archive_bytes,
                                                       const std::string& name, size_t available_input_count);

/// Returns a text that is equal for two modules that differ only in their weights.
std::string describe_torchscript_structure(const std::string& archive_bytes, const std::string& name);

}  // namespace headrace
