#pragma once

#include <nanobind/nanobind.h>

namespace headrace::python {

/// Adds the class `Predictor`, which implements `headrace.load_model`.
void bind_predictor(nanobind::module_& module);

}  // namespace headrace::python
