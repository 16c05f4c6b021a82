#include "train/logging/metrics_logger.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <fstream>
#include <map>

#include "core/error.hpp"
#include "core/file_io.hpp"
#include "train/logging/metrics_json.hpp"
#include "train/logging/tensorboard.hpp"

namespace headrace {

/// Coalesces small writes to an atomically replaced file.
class BufferedWriter {
 public:
  explicit BufferedWriter(const std::filesystem::path& path) : file_(path) {}

  void write(std::string_view bytes) {
    buffer_ += bytes;
    if (buffer_.size() >= buffer_bytes) file_.write(std::exchange(buffer_, {}));
  }

  void commit() {
    file_.write(buffer_);
    file_.commit();
  }

 private:
  static constexpr size_t buffer_bytes = 1 << 16;

  AtomicFile file_;
  std::string buffer_;
};

namespace {

namespace fs = std::filesystem;

// Calls `visitor(text, line_number)` for each complete line that is not blank, until it returns false.
void visit_lines(const fs::path& path, const std::function<bool(const std::string&, int64_t)>& visitor) {
  if (!fs::exists(path)) return;
  const InputFile regular_file(path.c_str());  // Throws for a named pipe, on which a stream would block.
  std::ifstream file(path, std::ios::binary);
  int64_t line_number = 0;
  for (std::string text; std::getline(file, text) && !file.eof();) {
    ++line_number;
    if (text.find_first_not_of(" \r") != std::string::npos && !visitor(text, line_number)) return;
  }
  if (!file.eof()) fail("{} cannot be read ({})", path.string(), std::strerror(errno));
}

Metrics parse_line(const fs::path& path, const std::string& text, int64_t line_number) {
  return parse_metrics(text, fmt::format("{}:{}", path.string(), line_number));
}

void visit_metrics(const fs::path& path, const std::function<void(const Metrics&)>& visitor) {
  visit_lines(path, [&](const std::string& text, int64_t line_number) {
    visitor(parse_line(path, text, line_number));
    return true;
  });
}

// Opens a log, and truncates it after the line whose `key` equals `last_value`.
LogFile open_truncated_log(const fs::path& path, std::string_view key, int64_t last_value) {
  const auto copy_lines = [&](BufferedWriter& writer) {
    if (last_value == 0) return;
    visit_lines(path, [&](const std::string& text, int64_t line_number) {
      const double position = find_metric(parse_line(path, text, line_number), key).value_or(0);
      if (position <= static_cast<double>(last_value)) writer.write(text + '\n');
      // Lines after that one are not parsed, since a power failure may have corrupted them.
      return position < static_cast<double>(last_value);
    });
  };
  return {path, copy_lines};
}

// Step metrics get separate tags, so that they do not appear on the per-epoch curves.
std::string encode_metrics_event(const Metrics& line, bool is_step) {
  Metrics scalars;
  for (const auto& [name, value] : line) {
    if (name == "step" || name == "time" || (is_step && name == "epoch")) continue;
    scalars.emplace_back(is_step ? "step/" + name.substr(name.find('/') + 1) : name, value);
  }
  const auto step = static_cast<int64_t>(find_metric(line, "step").value_or(0));
  return encode_scalar_event(find_metric(line, "time").value_or(0), step, scalars);
}

std::optional<double> read_first_time(const fs::path& path) {
  std::optional<double> time;
  visit_lines(path, [&](const std::string& text, int64_t line_number) {
    time = find_metric(parse_line(path, text, line_number), "time");
    return false;
  });
  return time;
}

void write_past_events(const fs::path& run_directory, const TrainerState& state, BufferedWriter& writer) {
  const fs::path epoch_log_path = run_directory / "metrics.jsonl";
  const fs::path step_log_path = run_directory / "steps.jsonl";
  const double start_time =
      read_first_time(step_log_path).value_or(read_first_time(epoch_log_path).value_or(get_unix_time()));
  writer.write(encode_version_event(start_time));
  if (!state.initial_metrics.empty()) writer.write(encode_scalar_event(start_time, 0, state.initial_metrics));
  visit_metrics(step_log_path, [&](const Metrics& line) { writer.write(encode_metrics_event(line, true)); });
  visit_metrics(epoch_log_path,
                [&](const Metrics& line) { writer.write(encode_metrics_event(line, false)); });
}

// Removes the old event files and returns a new path. The name must change on each start, since a running
// TensorBoard does not reread a file.
fs::path prepare_event_path(const fs::path& run_directory) {
  const fs::path event_directory = run_directory / "tensorboard";
  fs::create_directories(event_directory);
  for (const auto& entry : fs::directory_iterator(event_directory)) {
    const std::string name = entry.path().filename();
    if (name.find("events.out.tfevents.") != std::string::npos &&
        name.find(".headrace") != std::string::npos) {
      fs::remove(entry.path());
    }
  }
  return event_directory / fmt::format("events.out.tfevents.{:.3f}.headrace", get_unix_time());
}

}  // namespace

LogFile::LogFile(fs::path path, const std::function<void(BufferedWriter&)>& write_initial_contents)
    : path_(std::move(path)) {
  BufferedWriter writer(path_);
  write_initial_contents(writer);
  writer.commit();
  descriptor_ = open(path_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  if (descriptor_ < 0) throw_write_error();
}

LogFile::~LogFile() { close(descriptor_); }

void LogFile::throw_write_error() const {
  fail("{} cannot be written ({}); check the directory and its free disk space", path_.string(),
       std::strerror(errno));
}

void LogFile::append(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written_bytes = write(descriptor_, bytes.data(), bytes.size());
    if (written_bytes < 0 && errno != EINTR) throw_write_error();
    if (written_bytes > 0) bytes.remove_prefix(written_bytes);
  }
}

void LogFile::sync() const {
  if (fdatasync(descriptor_) != 0) throw_write_error();
}

MetricsLogger::MetricsLogger(const fs::path& run_directory, const TrainerState& state)
    : epoch_log_(open_truncated_log(run_directory / "metrics.jsonl", "epoch", state.completed_epoch_count)),
      step_log_(open_truncated_log(run_directory / "steps.jsonl", "step", state.last_logged_step)),
      tensorboard_log_(prepare_event_path(run_directory),
                       [&](BufferedWriter& writer) { write_past_events(run_directory, state, writer); }) {}

void MetricsLogger::log_initial_metrics(const Metrics& metrics) const {
  if (!metrics.empty()) tensorboard_log_.append(encode_scalar_event(get_unix_time(), 0, metrics));
}

void MetricsLogger::log_step(const Metrics& metrics) const {
  step_log_.append(dump_json(make_metrics_json(metrics)) + "\n");
  tensorboard_log_.append(encode_metrics_event(metrics, true));
}

void MetricsLogger::log_epoch(const Metrics& metrics) const {
  epoch_log_.append(dump_json(make_metrics_json(metrics)) + "\n");
  tensorboard_log_.append(encode_metrics_event(metrics, false));
}

void MetricsLogger::sync() const {
  epoch_log_.sync();
  step_log_.sync();
}

std::vector<Metrics> read_metrics_log(const fs::path& path) {
  std::vector<Metrics> lines;
  visit_metrics(path, [&](const Metrics& line) { lines.push_back(line); });
  return lines;
}

std::vector<Metrics> read_downsampled_log(const fs::path& path, int64_t max_line_count) {
  int64_t line_count = 0;
  visit_lines(path, [&](const std::string& /*text*/, int64_t /*line_number*/) {
    ++line_count;
    return true;
  });
  const int64_t group_size = std::max<int64_t>(1, (line_count + max_line_count - 1) / max_line_count);
  std::vector<Metrics> means;
  std::map<std::string, double> value_counts;
  int64_t line_index = 0;
  // Training may append lines concurrently. They are left for the next call.
  visit_lines(path, [&](const std::string& text, int64_t line_number) {
    if (line_index == line_count) return false;
    if (line_index++ % group_size == 0) {
      means.emplace_back();
      value_counts.clear();
    }
    Metrics& group = means.back();
    for (const auto& [name, value] : parse_line(path, text, line_number)) {
      const auto it = std::ranges::find(group, name, &Metrics::value_type::first);
      double& mean = it != group.end() ? it->second : group.emplace_back(name, 0).second;
      mean = name == "step" ? value : mean + (value - mean) / ++value_counts[name];
    }
    return true;
  });
  return means;
}

double get_unix_time() {
  using namespace std::chrono;
  return static_cast<double>(duration_cast<milliseconds>(system_clock::now().time_since_epoch()).count()) /
         1000;
}

}  // namespace headrace
