#pragma once

#include <filesystem>
#include <functional>
#include <vector>

#include "train/trainer_state.hpp"

namespace headrace {

class BufferedWriter;

/// An append-only file. Its methods throw Error.
class LogFile {
 public:
  /// Atomically replaces the file with the output of `write_initial_contents`, and opens it for appending.
  LogFile(std::filesystem::path path, const std::function<void(BufferedWriter&)>& write_initial_contents);
  LogFile(const LogFile&) = delete;
  LogFile& operator=(const LogFile&) = delete;
  ~LogFile();

  void append(std::string_view bytes) const;
  void sync() const;

 private:
  [[noreturn]] void throw_write_error() const;

  std::filesystem::path path_;
  int descriptor_;
};

/// Writes a run's metrics to metrics.jsonl (one line per epoch), steps.jsonl and a TensorBoard event file.
class MetricsLogger {
 public:
  /// Discards the lines that were logged after `state`, since the resumed run logs them again.
  MetricsLogger(const std::filesystem::path& run_directory, const TrainerState& state);

  void log_initial_metrics(const Metrics& metrics) const;
  void log_step(const Metrics& metrics) const;
  void log_epoch(const Metrics& metrics) const;
  /// Flushes the logged lines to disk, which must precede a checkpoint that counts them. Thread-safe.
  void sync() const;

 private:
  LogFile epoch_log_;
  LogFile step_log_;
  LogFile tensorboard_log_;
};

/// Returns the complete lines of a .jsonl file. Throws InputError.
std::vector<Metrics> read_metrics_log(const std::filesystem::path& path);

/// Returns at most `max_line_count` lines, each the mean of consecutive lines, with the `step` of the last of
/// them. Memory use is independent of the file size. Throws InputError.
std::vector<Metrics> read_downsampled_log(const std::filesystem::path& path, int64_t max_line_count);

/// Returns the Unix time in seconds, with millisecond resolution.
double get_unix_time();

}  // namespace headrace
