#pragma once

#include <chrono>
#include <functional>

namespace headrace {

/// Makes waits for user code interruptible on the current thread. During the scope's lifetime, such waits
/// call `check_interrupt` periodically, which cancels them by throwing.
class InterruptScope {
 public:
  static constexpr std::chrono::milliseconds poll_interval{10};

  explicit InterruptScope(std::function<void()> check_interrupt);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

  /// Runs the check of this thread's innermost scope, if `poll_interval` has elapsed since its last run.
  static void poll();

 private:
  std::function<void()> check_interrupt_;
  InterruptScope* outer_scope_;
  std::chrono::steady_clock::time_point last_check_time_ = std::chrono::steady_clock::now();
};

}  // namespace headrace
