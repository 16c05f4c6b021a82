#pragma once

#include "image/executor.hpp"

namespace headrace {

/// Creates the CPU or CUDA executor for `options.device`. Throws InputError if the device is unavailable.
std::unique_ptr<Executor> make_executor(const ExecutorOptions& options);

}  // namespace headrace
