#include "core/interrupt_scope.hpp"

#include <utility>

namespace headrace {
namespace {

thread_local InterruptScope* innermost_scope = nullptr;

}  // namespace

InterruptScope::InterruptScope(std::function<void()> check_interrupt)
    : check_interrupt_(std::move(check_interrupt)), outer_scope_(std::exchange(innermost_scope, this)) {}

InterruptScope::~InterruptScope() { innermost_scope = outer_scope_; }

void InterruptScope::poll() {
  if (innermost_scope == nullptr ||
      std::chrono::steady_clock::now() - innermost_scope->last_check_time_ < poll_interval)
    return;
  innermost_scope->check_interrupt_();
  innermost_scope->last_check_time_ = std::chrono::steady_clock::now();
}

}  // namespace headrace
