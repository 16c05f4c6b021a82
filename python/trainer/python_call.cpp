#include "python_call.hpp"

#include <nanobind/stl/string.h>
#include <torch/csrc/autograd/python_variable.h>

#include "core/error.hpp"

namespace headrace::python {

void throw_python_exception(const nb::python_error& error) {
  if (error.matches(PyExc_MemoryError)) throw std::bad_alloc();
  const auto message =
      nb::cast<std::string>(import_attribute("_worker", "describe_exception")(error.value()));
  if (error.matches(import_attribute("_native", "InputError"))) throw InputError(message);
  if (message.find("std::bad_alloc") != std::string::npos) throw std::bad_alloc();
  throw Error(message);
}

SharedObject share_object(nb::object object) {
  return {new nb::object(std::move(object)), [](nb::object* pointer) {
            const nb::gil_scoped_acquire gil;
            delete pointer;
          }};
}

nb::object import_attribute(const char* module_name, const char* name) {
  return nb::module_::import_(fmt::format("headrace.{}", module_name).c_str()).attr(name);
}

nb::object load_code(const CodeReference& code, const std::string& contents) {
  if (code.is_hub_model())
    return import_attribute("_hub_models", "create_model")(code.name, code.arguments_json);
  if (code.is_factory())
    return import_attribute("_code_file", "call_factory")(code.name, code.arguments_json);
  return import_attribute("_code_file", "load_object")(
      nb::bytes(contents.data(), contents.size()), nb::steal(PyUnicode_DecodeFSDefault(code.name.c_str())));
}

nb::object wrap_tensor(const at::Tensor& tensor) {
  PyObject* object = THPVariable_Wrap(tensor);
  if (object == nullptr) throw nb::python_error();
  return nb::steal(object);
}

at::Tensor unwrap_tensor(nb::handle object) {
  if (THPVariable_Check(object.ptr())) return THPVariable_Unpack(object.ptr());
  PyErr_Format(PyExc_TypeError, "expected a tensor, but got %s", Py_TYPE(object.ptr())->tp_name);
  throw nb::python_error();
}

}  // namespace headrace::python
