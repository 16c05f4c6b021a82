#pragma once

#include <deque>

#include "image/cpu/kernels.hpp"
#include "image/executor.hpp"

namespace headrace::cpu {

/// Runs one plan at a time on the CPU, in buffers that it owns. It is not thread-safe.
class PlanInterpreter {
 public:
  void run_plan(const Plan& plan, PlanInputs& inputs, const OutputSlot& output_slot);

 private:
  /// The cached input image of a Mix stage.
  struct CachedMixInput {
    Buffer buffer;
    PlanarImage image;
    uint64_t key = 0;
  };
  /// The buffers for one recursion depth. The plan of a tile, or a Mix stage's `other` plan, runs at the next
  /// depth.
  struct LevelBuffers {
    Buffer front;
    Buffer back;
    Buffer packed;
  };
  struct StageVisitor;

  /// Runs the first `stage_count` stages of `plan`, then passes the result to `writer` if it is not null.
  PlanarImage render_plan(const Plan& plan, size_t stage_count, PlanInputs& inputs, size_t depth,
                          const OutputWriter* writer = nullptr);

  Scratch scratch_;
  std::deque<LevelBuffers> level_buffers_;
  std::array<CachedMixInput, 4> mix_cache_;
  size_t next_eviction_index_ = 0;
};

/// Runs `plan` without a conversion to floats, if it only moves, masks or overwrites 8-bit pixels and `slot`
/// has the dtype uint8. Otherwise it writes nothing, and returns false.
bool try_copy_bytes(const Plan& plan, PlanInputs& inputs, const OutputSlot& slot, Scratch& scratch);

std::unique_ptr<Executor> make_executor(const ExecutorOptions& options);

}  // namespace headrace::cpu
