#pragma once

#include <cstdint>
#include <string>

namespace headrace {

/// The contents of run.json.
struct RunStatus {
  int format_version = 0;  ///< The run format version; 0 if headrace did not write the file.
  std::string state;       ///< "running", "finished", "stopped" or "failed".
  std::string reason;
  int64_t epoch = 0;
  int64_t epoch_count = 0;
  int64_t step = 0;
  double elapsed_seconds = 0;
  std::string metric_name;
  double best_value = 0;
  int64_t best_epoch = 0;  ///< 0 until the monitored metric has a value.
};

constexpr int run_format_version = 1;

}  // namespace headrace
