#include "train/logging/console.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

namespace headrace {
namespace {

constexpr int64_t bar_width = 16;

size_t get_terminal_width() {
  winsize window{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col : 110;
}

void write_to_stderr(const std::string& text) { std::fputs(text.c_str(), stderr); }

}  // namespace

void Console::print_line(std::string_view text) {
  if (style_ != ConsoleStyle::quiet) write_line(text);
}

void Console::print_warning(std::string_view text) { write_line(fmt::format("warning: {}", text)); }

void Console::write_line(std::string_view text) {
  clear_progress();
  write_to_stderr(fmt::format("{}\n", text));
  if (style_ == ConsoleStyle::lines) update_timer_.restart_timer();
}

bool Console::is_update_due() const {
  return style_ != ConsoleStyle::quiet &&
         update_timer_.get_elapsed_seconds() >= (style_ == ConsoleStyle::bar ? 0.1 : 30);
}

void Console::show_progress(std::string_view label, int64_t completed_count, int64_t total_count,
                            std::string_view detail) {
  if (!is_update_due()) return;
  update_timer_.restart_timer();
  if (style_ == ConsoleStyle::lines)
    return write_line(fmt::format("{}  {}/{}  {}", label, completed_count, total_count, detail));

  // Notebooks do not interpret escape codes, so none are used. The carriage return lets an error message
  // overwrite the bar.
  const std::string filled_bar(
      std::clamp<int64_t>(bar_width * completed_count / std::max<int64_t>(total_count, 1), 0, bar_width),
      '=');
  std::string text = fmt::format("{} [{:<{}}] {}/{}  {}", label, filled_bar, bar_width, completed_count,
                                 total_count, detail);
  text.resize(std::min(std::max(text.size(), progress_width_), get_terminal_width() - 1), ' ');
  progress_width_ = text.size();
  write_to_stderr(text + "\r");
}

void Console::clear_progress() {
  if (progress_width_ > 0) write_to_stderr(std::string(std::exchange(progress_width_, 0), ' ') + "\r");
}

std::string format_duration(double seconds) {
  const auto total_seconds = static_cast<int64_t>(seconds);
  if (total_seconds < 60) return fmt::format("{:.1f}s", seconds);
  if (total_seconds < 3600) return fmt::format("{}m{:02}s", total_seconds / 60, total_seconds % 60);
  return fmt::format("{}h{:02}m", total_seconds / 3600, total_seconds / 60 % 60);
}

bool is_aggregate_metric(std::string_view name) {
  return (name.starts_with("train/") || name.starts_with("val/")) && std::ranges::count(name, '/') == 1;
}

std::string format_metric(MetricUnit unit, double value) {
  if (unit == MetricUnit::fraction) return fmt::format("{:.2f}%", 100 * value);
  return value >= 1e3 && value < 1e7 ? fmt::format("{:.0f}", value) : fmt::format("{:#.4g}", value);
}

std::string format_metrics(const MetricSpecs& specs, const Metrics& metrics) {
  std::string text;
  for (const auto& [name, value] : metrics) {
    if (!is_aggregate_metric(name)) continue;
    text += fmt::format("{}{} {}", text.empty() ? "" : "  ", name,
                        format_metric(get_metric_spec(specs, name).unit, value));
  }
  return text;
}

}  // namespace headrace
