#pragma once

#include <ctime>
#include <utility>

#include "core/timer.hpp"
#include "train/trainer_state.hpp"

namespace headrace {

/// Attributes the wall-clock time of the training loop to the phases of `PhaseTimes`, and measures CPU time.
class StepTimer {
 public:
  /// `phase_times` must outlive this object.
  explicit StepTimer(PhaseTimes& phase_times) : phase_times_(phase_times) {}

  /// Discards the wall-clock and CPU time that has not been attributed yet.
  void reset() {
    timer_.restart_timer();
    cpu_start_ticks_ = std::clock();
  }

  /// Adds the time since the previous call to `phase`, such as `&PhaseTimes::data_seconds`.
  void end_phase(double PhaseTimes::* phase) { phase_times_.*phase += timer_.restart_timer(); }

  /// Moves `seconds`, which the compute phase spent waiting for other ranks, to the communication phase.
  void reassign_to_communication(double seconds) {
    phase_times_.compute_seconds -= seconds;
    phase_times_.communication_seconds += seconds;
  }

  /// Returns the CPU time of all threads of this process since the previous call or `reset`.
  double take_cpu_seconds() {
    const std::clock_t previous_ticks = std::exchange(cpu_start_ticks_, std::clock());
    return static_cast<double>(cpu_start_ticks_ - previous_ticks) / CLOCKS_PER_SEC;
  }

 private:
  PhaseTimes& phase_times_;
  Timer timer_;
  std::clock_t cpu_start_ticks_ = std::clock();
};

}  // namespace headrace
