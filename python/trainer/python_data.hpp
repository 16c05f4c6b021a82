#pragma once

#include "python_call.hpp"

namespace headrace::python {

/// Sets the functions of `bridge` that load datasets and transforms, and makes the launcher fork through the
/// interpreter, which restarts their threads in each rank.
void install_data_functions(PythonBridge& bridge);

}  // namespace headrace::python
