#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include "train/config/code_reference.hpp"

namespace headrace {

class CustomObjective;
class ModuleRuntime;
class Source;
struct UserFunction;
struct ObjectiveContext;
struct WeightFile;

/// The functions through which the trainer runs a user's Python code. The extension module in python/trainer
/// sets them, and they are empty in the executable. Each acquires the GIL, and throws Error with the
/// traceback of that code.
struct PythonBridge {
  /// Unpickles `contents` or calls the factory. `available_input_count` is the number of tensors that the
  /// task can pass to `forward`.
  std::function<std::unique_ptr<ModuleRuntime>(const CodeReference& code, const std::string& contents,
                                               size_t available_input_count)>
      load_module;
  /// Returns the pretrained tensors of a model on Hugging Face, whose files are in `directory`.
  std::function<WeightFile(const CodeReference& code, const std::filesystem::path& directory)>
      load_hub_weights;
  /// Collective. Returns a Task if the recipe's `task` is code, and otherwise a CustomCriterion.
  std::function<std::shared_ptr<CustomObjective>(const ObjectiveContext& context)> load_objective;
  /// Loads a dataset. `request_json` has the fields of `headrace._trainer_data.DatasetRequest`.
  std::function<std::shared_ptr<const Source>(const CodeReference& code, const std::string& request_json)>
      open_dataset;
  /// Loads a transform function, which then exists until the process exits.
  std::function<std::shared_ptr<const UserFunction>(const CodeReference& code)> load_transform;
  /// Seeds the generators of NumPy and `random`.
  std::function<void(uint64_t seed)> seed_generators;
  /// Throws the exception that Python code has raised during a backward pass, if there is one.
  std::function<void()> rethrow_pending_exception;
  /// Makes the code that is loaded afterward traceable. That code cannot be trained.
  std::function<void()> prepare_tracing;
  /// True during a training step whose Python code must run through `torch.compile`.
  bool is_compiled_step = false;
  /// True for `headrace.load_model`, which leaves the process's settings and random number generators
  /// unchanged.
  bool is_in_user_process = false;
  std::filesystem::path executable_path;  ///< The GPU library is in the same directory.
};

inline PythonBridge& get_python_bridge() {
  static PythonBridge bridge;
  return bridge;
}

/// Returns whether this process can run Python code.
inline bool is_python_worker() { return get_python_bridge().load_module != nullptr; }

}  // namespace headrace
