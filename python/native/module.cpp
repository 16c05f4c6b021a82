#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include "bindings.hpp"
#include "core/error.hpp"
#include "data/external/python_process.hpp"
#include "data/transforms/registry.hpp"

namespace headrace::python {
namespace {

void translate_error(const std::exception_ptr& exception, void* input_error_type) {
  try {
    std::rethrow_exception(exception);
  } catch (const InputError& error) {
    PyErr_SetObject(static_cast<PyObject*>(input_error_type), to_str(error.what()).ptr());
  } catch (const Error& error) {
    PyErr_SetObject(PyExc_RuntimeError, to_str(error.what()).ptr());
  }
}

std::vector<std::string> get_default_values(const OptionSchema& schema) {
  if (schema.default_value.kind == ConfigNode::Kind::scalar) return {schema.default_value.text};
  std::vector<std::string> values;
  values.reserve(schema.default_value.items.size());
  for (const ConfigNode& item : schema.default_value.items) values.push_back(item.text);
  return values;
}

void bind_transforms(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<OptionSchema>(module, "OptionSchema")
      .def_ro("key", &OptionSchema::key)
      .def_ro("type", &OptionSchema::type)
      .def_ro("is_required", &OptionSchema::is_required)
      .def_ro("help", &OptionSchema::help)
      .def_ro("choices", &OptionSchema::choices)
      .def_prop_ro("default", get_default_values);
  nb::class_<TransformSchema>(module, "TransformSchema")
      .def_ro("name", &TransformSchema::name)
      .def_ro("help", &TransformSchema::help)
      .def_ro("option_schemas", &TransformSchema::option_schemas);
  module.def("get_transform_schemas", get_transform_schemas);
  module.def("validate_view", [](const std::string& json) { make_view(parse_yaml(json, ""), ""); }, "json"_a);
}

}  // namespace

nb::str to_str(std::string_view bytes) {
  PyObject* text = PyUnicode_DecodeFSDefaultAndSize(bytes.data(), static_cast<Py_ssize_t>(bytes.size()));
  if (text == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(text);
}

void GilRelease::acquire_gil() {
  if (thread_state_ == nullptr) return;
  try {
    PyEval_RestoreThread(std::exchange(thread_state_, nullptr));
  } catch (...) {
    // During interpreter shutdown, Python before 3.14 unwinds a daemon thread here, which would abort in C++
    // frames. Later versions block the thread forever, and this loop does the same.
    for (;;) pause();
  }
}

void GilRelease::check_signals() {
  acquire_gil();
  const std::exception_ptr signal_exception =
      PyErr_CheckSignals() != 0 ? std::make_exception_ptr(nb::python_error()) : nullptr;
  // Release the GIL before throwing, because destructors may wait for other threads during unwinding.
  thread_state_ = PyEval_SaveThread();
  if (signal_exception) std::rethrow_exception(signal_exception);
}

}  // namespace headrace::python

NB_MODULE(_native, module) {
  using namespace headrace::python;
  // Daemon threads and frameworks may still reference batches at interpreter shutdown.
  nb::set_leak_warnings(false);
  module.attr("__version__") = HEADRACE_VERSION;

  PyObject* input_error_type = PyErr_NewExceptionWithDoc(
      "headrace.InputError",
      "Raised for invalid input. The message names the location, the value and the fix.", PyExc_ValueError,
      nullptr);
  module.attr("InputError") = nb::handle(input_error_type);
  nb::register_exception_translator(translate_error, input_error_type);

  // An embedded interpreter has no executable.
  if (const nb::object executable = nb::module_::import_("sys").attr("executable"); !executable.is_none())
    headrace::set_python_interpreter(
        nb::cast<nb::bytes>(nb::module_::import_("os").attr("fsencode")(executable)).c_str());

  bind_transforms(module);
  bind_sources(module);
  bind_loader(module);
  bind_attachments(module);
  bind_request_queue(module);
}
