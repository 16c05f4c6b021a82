#pragma once

#include <c10/util/Exception.h>

#include "core/error.hpp"
#include "train/engine/run_info.hpp"

namespace headrace {

/// Calls `function`, and converts an allocation failure on the GPU or the host to an Error with advice.
template <class Function>
auto run_with_oom_advice(const RunInfo& run_info, int world_size, Function function) {
  const auto make_error = [&](const char* device_name) {
    return Error(fmt::format(
        "{} ran out of memory at global_batch_size={} ({} samples per process); halve global_batch_size and "
        "double accumulate, or use more {}, a 16-bit precision, smaller views or a smaller backbone",
        device_name, run_info.global_batch_size, (run_info.global_batch_size + world_size - 1) / world_size,
        run_info.device.is_cuda() ? "GPUs" : "nodes"));
  };
  try {
    return function();
  } catch (const c10::OutOfMemoryError&) {
    throw make_error("the GPU");
  } catch (const std::bad_alloc&) {
    throw make_error("the host");
  }
}

}  // namespace headrace
