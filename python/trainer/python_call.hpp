#pragma once

// The trainer runs without the GIL. These utilities hold it for one call into Python.

#include <ATen/core/Tensor.h>
#include <nanobind/nanobind.h>

#include <memory>

#include "train/python_bridge.hpp"

namespace headrace::python {

namespace nb = nanobind;

/// Throws the C++ form of `error`, and needs the GIL: InputError for headrace.InputError, std::bad_alloc if
/// the host is out of memory, and otherwise Error with the traceback.
[[noreturn]] void throw_python_exception(const nb::python_error& error);

/// Calls `function` with the GIL, and converts a Python exception as `throw_python_exception` does.
template <class Function>
auto call_with_gil(const Function& function) {
  const nb::gil_scoped_acquire gil;
  try {
    return function();
  } catch (const nb::python_error& error) {
    throw_python_exception(error);
  }
}

/// A reference to a Python object that may be copied and destroyed without the GIL.
using SharedObject = std::shared_ptr<nb::object>;
SharedObject share_object(nb::object object);

// The following functions need the GIL.

/// Returns the attribute `name` of the module `headrace.<module_name>`.
nb::object import_attribute(const char* module_name, const char* name);
/// Unpickles `contents`, or calls the factory.
nb::object load_code(const CodeReference& code, const std::string& contents);

/// Returns the Python object of `tensor`, without a copy, or None if it is undefined.
nb::object wrap_tensor(const at::Tensor& tensor);
/// Throws a Python TypeError unless `object` is a tensor.
at::Tensor unwrap_tensor(nb::handle object);

}  // namespace headrace::python
