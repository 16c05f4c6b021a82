#pragma once

#include <cstdint>
#include <mutex>
#include <string>

#include "core/timer.hpp"

namespace headrace::remote {

/// Records that a transfer has advanced, or that this process waits for the transfer of another one.
void report_transfer_activity();
/// Returns the number of calls of `report_transfer_activity`. A long transfer is not a hang.
uint64_t get_transfer_activity_count();

/// Disables the output of `TransferProgress` in this process.
void disable_transfer_output();

/// Prints the progress of a download to standard error every few seconds. It is thread-safe.
class TransferProgress {
 public:
  TransferProgress(std::string label, uint64_t total_bytes)
      : label_(std::move(label)), total_bytes_(total_bytes) {}

  void add_bytes(uint64_t byte_count);

 private:
  std::string label_;
  uint64_t total_bytes_;
  std::mutex mutex_;
  uint64_t completed_bytes_ = 0;
  Timer output_timer_;
};

}  // namespace headrace::remote
