#pragma once

#include "nn/custom/module_runtime.hpp"
#include "python_call.hpp"
#include "serialization/torch_archive.hpp"

namespace headrace::python {

/// Runs a `headrace._module_runner.ModuleRunner`.
class PythonModuleRuntime : public ModuleRuntime {
 public:
  explicit PythonModuleRuntime(SharedObject runner) : runner_(std::move(runner)) {}

  std::vector<ModuleTensor> list_tensors() override;
  std::vector<at::Tensor> forward(bool training, const std::vector<at::Tensor>& inputs) override;
  bool has_loss() override;
  std::vector<at::Tensor> compute_loss(const std::vector<at::Tensor>& inputs) override;
  void freeze_batch_norms(const std::vector<std::string>& parameter_names) override;
  void restore_buffers() override;
  std::map<std::string, double> read_numeric_attributes() override;
  void set_training(bool training) override;
  std::string serialize_attributes() override;
  std::string serialize_generators() override;

 private:
  std::string call_serializer(const char* method_name);

  SharedObject runner_;
};

/// Implements `PythonBridge::load_module`.
std::unique_ptr<ModuleRuntime> load_python_module(const CodeReference& code, const std::string& contents,
                                                  size_t available_input_count);
/// Implements `PythonBridge::load_hub_weights`.
WeightFile load_hub_weights(const CodeReference& code, const std::filesystem::path& directory);

}  // namespace headrace::python
