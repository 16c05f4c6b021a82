#include "data/remote/transfer_progress.hpp"

#include <fmt/core.h>

#include <atomic>

#include "data/cache/eviction.hpp"

namespace headrace::remote {
namespace {

constexpr double output_interval_seconds = 5;

std::atomic<uint64_t> activity_count = 0;
std::atomic<bool> is_output_enabled = true;

}  // namespace

void report_transfer_activity() { ++activity_count; }
uint64_t get_transfer_activity_count() { return activity_count; }
void disable_transfer_output() { is_output_enabled = false; }

void TransferProgress::add_bytes(uint64_t byte_count) {
  const std::lock_guard lock(mutex_);
  completed_bytes_ += byte_count;
  if (!is_output_enabled || output_timer_.get_elapsed_seconds() < output_interval_seconds) return;
  output_timer_.restart_timer();
  std::fputs(fmt::format("{}: {} of {}\n", label_, format_byte_count(completed_bytes_),
                         format_byte_count(total_bytes_))
                 .c_str(),
             stderr);
}

}  // namespace headrace::remote
