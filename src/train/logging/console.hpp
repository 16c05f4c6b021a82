#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/timer.hpp"
#include "tasks/metrics.hpp"

namespace headrace {

enum class ConsoleStyle { quiet, lines, bar };

/// Reports progress on standard error, either as a progress bar or as periodic log lines.
class Console {
 public:
  explicit Console(ConsoleStyle style) : style_(style) {}
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console() { clear_progress(); }

  /// Prints `text` unless the style is quiet.
  void print_line(std::string_view text);
  /// Prints a warning, even if the style is quiet.
  void print_warning(std::string_view text);
  void print_warnings(const std::vector<std::string>& warnings) {
    for (const std::string& text : warnings) print_warning(text);
  }
  /// Returns whether `show_progress` would display anything now.
  bool is_update_due() const;
  void show_progress(std::string_view label, int64_t completed_count, int64_t total_count,
                     std::string_view detail = "");
  /// Erases the progress bar.
  void clear_progress();

 private:
  void write_line(std::string_view text);

  ConsoleStyle style_;
  Timer update_timer_;
  size_t progress_width_ = 0;
};

/// Formats a duration as in "42.0s", "3m07s" or "26h05m".
std::string format_duration(double seconds);
/// Returns whether `name` is a loss or a metric of an entire dataset, and not a per-class one such as
/// "val/iou/road".
bool is_aggregate_metric(std::string_view name);
std::string format_metric(MetricUnit unit, double value);
/// Formats the aggregate losses and metrics on one line.
std::string format_metrics(const MetricSpecs& specs, const Metrics& metrics);

}  // namespace headrace
