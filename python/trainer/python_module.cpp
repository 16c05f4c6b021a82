#include "python_module.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace headrace::python {
namespace {

nb::list wrap_tensors(const std::vector<at::Tensor>& tensors) {
  nb::list objects;
  for (const at::Tensor& tensor : tensors) objects.append(wrap_tensor(tensor));
  return objects;
}

std::vector<at::Tensor> unwrap_tensors(const nb::object& objects) {
  std::vector<at::Tensor> tensors;
  for (const nb::handle object : objects) tensors.push_back(unwrap_tensor(object));
  return tensors;
}

}  // namespace

std::vector<ModuleTensor> PythonModuleRuntime::list_tensors() {
  return call_with_gil([&] {
    std::vector<ModuleTensor> tensors;
    for (const nb::handle entry : runner_->attr("list_tensors")()) {
      tensors.push_back({static_cast<ModuleTensor::Kind>(nb::cast<int>(entry[0])),
                         nb::cast<std::vector<std::string>>(entry[1]), unwrap_tensor(nb::object(entry[2]))});
    }
    return tensors;
  });
}

std::vector<at::Tensor> PythonModuleRuntime::forward(bool training, const std::vector<at::Tensor>& inputs) {
  return call_with_gil(
      [&] { return unwrap_tensors(runner_->attr("call_forward")(training, wrap_tensors(inputs))); });
}

bool PythonModuleRuntime::has_loss() {
  return call_with_gil([&] { return nb::cast<bool>(runner_->attr("has_loss")()); });
}

std::vector<at::Tensor> PythonModuleRuntime::compute_loss(const std::vector<at::Tensor>& inputs) {
  return call_with_gil([&] { return unwrap_tensors(runner_->attr("call_loss")(wrap_tensors(inputs))); });
}

void PythonModuleRuntime::freeze_batch_norms(const std::vector<std::string>& parameter_names) {
  call_with_gil([&] { runner_->attr("freeze_batch_norms")(parameter_names); });
}

void PythonModuleRuntime::restore_buffers() {
  call_with_gil([&] { runner_->attr("restore_buffers")(); });
}

std::map<std::string, double> PythonModuleRuntime::read_numeric_attributes() {
  return call_with_gil(
      [&] { return nb::cast<std::map<std::string, double>>(runner_->attr("read_numeric_attributes")()); });
}

void PythonModuleRuntime::set_training(bool training) {
  call_with_gil([&] { runner_->attr("set_training")(training); });
}

std::string PythonModuleRuntime::serialize_attributes() { return call_serializer("serialize_attributes"); }

std::string PythonModuleRuntime::serialize_generators() { return call_serializer("serialize_generators"); }

std::string PythonModuleRuntime::call_serializer(const char* method_name) {
  return call_with_gil([&] {
    const auto bytes = nb::cast<nb::bytes>(runner_->attr(method_name)());
    return std::string(bytes.c_str(), bytes.size());
  });
}

std::unique_ptr<ModuleRuntime> load_python_module(const CodeReference& code, const std::string& contents,
                                                  size_t available_input_count) {
  return call_with_gil([&] {
    const nb::object runner_class = import_attribute("_module_runner", "ModuleRunner");
    return std::make_unique<PythonModuleRuntime>(
        share_object(runner_class(load_code(code, contents), available_input_count)));
  });
}

WeightFile load_hub_weights(const CodeReference& code, const std::filesystem::path& directory) {
  return call_with_gil([&] {
    WeightFile file;
    const nb::object tensors = import_attribute("_hub_models", "load_weights")(
        code.arguments_json, nb::steal(PyUnicode_DecodeFSDefault(directory.c_str())));
    for (const auto [name, tensor] : nb::borrow<nb::dict>(tensors))
      file.tensors.emplace(nb::cast<std::string>(name), unwrap_tensor(tensor));
    return file;
  });
}

}  // namespace headrace::python
