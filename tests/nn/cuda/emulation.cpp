#include "nn/cuda/emulation.hpp"

#include <cuda_runtime_api.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <stdexcept>
#include <vector>

namespace headrace {
namespace {

dim3 gridDim, blockDim, blockIdx, threadIdx;

/// Runs a block's threads as coroutines in round-robin order, each until its next barrier or its end.
class Block {
 public:
  static void run(const std::function<void()>& kernel) {
    kernel_ = &kernel;
    const unsigned thread_count = blockDim.x * blockDim.y;
    for (unsigned index = 0; index < thread_count; ++index) {
      Thread& thread = threads_.at(index);
      getcontext(&thread.context);
      thread.context.uc_stack = {.ss_sp = thread.stack, .ss_size = sizeof(thread.stack)};
      thread.context.uc_link = &scheduler_;
      makecontext(&thread.context, run_thread, 0);
    }
    for (finished_count_ = 0; finished_count_ < thread_count;) {
      for (unsigned index = 0; index < thread_count; ++index) {
        threadIdx = {index % blockDim.x, index / blockDim.x};
        swapcontext(&scheduler_, &threads_[index].context);
      }
      if (finished_count_ != 0 && finished_count_ != thread_count)
        throw std::logic_error("only some threads reached a barrier");
    }
  }

  static void barrier() { swapcontext(&threads_[get_thread_index()].context, &scheduler_); }

  /// Emulates a warp shuffle, with a stricter requirement: all threads of the block must call it.
  template <class T>
  static T shuffle_xor(unsigned /*mask*/, T value, unsigned lane_mask) {
    static std::array<T, 512> values;
    values[get_thread_index()] = value;
    barrier();
    value = values[get_thread_index() ^ lane_mask];
    barrier();
    return value;
  }

 private:
  struct Thread {
    ucontext_t context;
    char stack[32 << 10];
  };

  static unsigned get_thread_index() { return threadIdx.y * blockDim.x + threadIdx.x; }

  static void run_thread() {
    (*kernel_)();
    ++finished_count_;
  }

  static inline std::vector<Thread> threads_ = std::vector<Thread>(512);
  static inline ucontext_t scheduler_;
  static inline const std::function<void()>* kernel_;
  static inline unsigned finished_count_;
};

}  // namespace

using std::copysign, std::erfc, std::exp, std::fabs, std::fma, std::fmax, std::isnan, std::log, std::min,
    std::sqrt;

}  // namespace headrace

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's words.
#undef __shared__
#undef __launch_bounds__
#define __shared__ static
#define __launch_bounds__(...)
#define __syncthreads Block::barrier
#define __shfl_xor_sync Block::shuffle_xor
#define __expf std::exp
#define __fdividef(numerator, denominator) ((numerator) / (denominator))
// NOLINTEND(bugprone-reserved-identifier)

#include "nn/kernels/cuda/launch.cuh"

namespace headrace {
namespace {

struct HostLauncher {
  template <class... Arguments>
  void operator()(void (*kernel)(Arguments...), LaunchConfig config, Arguments... arguments) const {
    gridDim = config.grid;
    blockDim = config.block;
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y) {
      for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) Block::run([&] { kernel(arguments...); });
    }
  }
};

}  // namespace

const Kernels& get_emulated_cuda_kernels() {
  static const CudaKernels kernels{HostLauncher{}};
  return kernels;
}

}  // namespace headrace
