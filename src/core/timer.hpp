#pragma once

#include <chrono>
#include <optional>
#include <utility>

namespace headrace {

/// Measures monotonic time since its construction or the last `restart_timer`.
class Timer {
 public:
  double get_elapsed_seconds() const {
    return std::chrono::duration<double>(Clock::now() - start_time_).count();
  }
  /// Returns whether at least `limit_minutes` have elapsed, or false if it is not set.
  bool has_exceeded_minutes(std::optional<double> limit_minutes) const {
    return limit_minutes && get_elapsed_seconds() >= 60 * *limit_minutes;
  }
  /// Returns the elapsed seconds, and restarts the measurement.
  double restart_timer() {
    const auto previous_start = std::exchange(start_time_, Clock::now());
    return std::chrono::duration<double>(start_time_ - previous_start).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_time_ = Clock::now();
};

}  // namespace headrace
