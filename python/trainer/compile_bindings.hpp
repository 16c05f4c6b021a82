#pragma once

#include <nanobind/nanobind.h>

namespace headrace::python {

/// Adds the functions that `headrace._compile` needs to `module`.
void bind_compile_functions(nanobind::module_& module);

}  // namespace headrace::python
