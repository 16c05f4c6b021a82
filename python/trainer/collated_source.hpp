#pragma once

#include "data/sources/source.hpp"
#include "python_call.hpp"

namespace headrace::python {

/// Wraps a `headrace._trainer_data.CollatedSource`, and needs the GIL.
SourcePtr make_collated_source(const nb::object& source);

}  // namespace headrace::python
