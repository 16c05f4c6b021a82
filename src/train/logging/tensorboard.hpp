#pragma once

#include <cstdint>
#include <string>

#include "tasks/metrics.hpp"

namespace headrace {

// These functions encode the records of a TensorBoard event file. `time` is the Unix time in seconds.

/// Returns the file version record, which must come first.
std::string encode_version_event(double time);
/// Returns one record with a scalar summary for each of `values`.
std::string encode_scalar_event(double time, int64_t step, const Metrics& values);

}  // namespace headrace
