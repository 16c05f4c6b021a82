#pragma once

#include <c10/core/Device.h>

namespace headrace {

/// Seeds the global generators that a user's code can use: torch's for the CPU and for `device`, NumPy's and
/// Python's.
void seed_global_generators(uint64_t seed, c10::Device device);

}  // namespace headrace
