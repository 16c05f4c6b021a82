#pragma once

namespace headrace {

/// Makes LibTorch's threads flush denormals to zero, and installs a caching allocator so that large tensors
/// reuse their memory between steps. Call it on the training thread, after the thread count is set.
void configure_cpu_runtime();

}  // namespace headrace
