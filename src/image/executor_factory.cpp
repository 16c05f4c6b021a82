#include "image/executor_factory.hpp"
#include "image/cpu/executor.hpp"
#include "image/cuda/executor.hpp"

namespace headrace {

std::unique_ptr<Executor> make_executor(const ExecutorOptions& options) {
  if (options.device.is_cuda()) return cuda::make_executor(options, cuda::open_gpu(options.device.index));
  return cpu::make_executor(options);
}

}  // namespace headrace
