#pragma once

#include "data/loader/sample_planner.hpp"

namespace headrace {

/// Implements `Loader::explain`.
std::string explain_sample(const LoaderContext& context, Cursor cursor);

}  // namespace headrace
