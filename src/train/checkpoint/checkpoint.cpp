#include "train/checkpoint/checkpoint.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "serialization/safetensors.hpp"
#include "train/checkpoint/state_serialization.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;

std::string format_recovery_hint(const fs::path& path) {
  fs::path newest_path;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(path.parent_path(), error)) {
    if (entry.path().extension() != ".safetensors" || entry.path().filename() == path.filename()) continue;
    if (newest_path.empty() || entry.last_write_time() > fs::last_write_time(newest_path))
      newest_path = entry.path();
  }
  if (newest_path.empty()) return "restore it from a backup";
  return fmt::format("restore it, or replace it with a copy of an earlier checkpoint, such as {}",
                     newest_path.string());
}

fs::path find_last_checkpoint(const fs::path& run_directory) {
  fs::path path = run_directory / "checkpoints" / last_checkpoint_name;
  if (!fs::exists(path)) {
    fail_input("{} has no checkpoints/{}; pass a run directory (`headrace runs` lists them)",
               run_directory.string(), last_checkpoint_name);
  }
  return path;
}

// Returns an empty path if `directory` has no best checkpoint.
fs::path find_best_checkpoint(const fs::path& directory, const TrainerState& state) {
  if (state.best_checkpoints.empty()) return {};
  fs::path best_path = directory / fs::path(state.best_checkpoints.front().file_name).filename();
  if (fs::exists(best_path)) return best_path;
  // After a rollback, the state references a file that a later, better epoch has replaced.
  best_path.clear();
  double best_value = 0;
  for (const auto& entry : fs::directory_iterator(directory)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with("best-") || !name.ends_with(".safetensors")) continue;
    const auto files = MappedCheckpoint(entry.path()).contents.state.best_checkpoints;
    const auto best_entry = std::ranges::find(files, name, &BestCheckpoint::file_name);
    if (best_entry == files.end() ||
        (!best_path.empty() && !state.monitor.is_better(best_entry->metric_value, best_value)))
      continue;
    best_path = entry.path();
    best_value = best_entry->metric_value;
  }
  return best_path;
}

}  // namespace

CheckpointConfig::CheckpointConfig(Options section)
    : keep_best(section.get<int64_t>("keep_best", 1,
                                     "number of best checkpoints to keep, ranked by `monitor`", {0})),
      every_epochs(
          section.get_optional<int64_t>("every_epochs", "saves a periodic checkpoint every n epochs", {1})),
      every_steps(
          section.get_optional<int64_t>("every_steps", "saves a periodic checkpoint every n steps", {1})),
      every_minutes(
          section.get_optional<double>("every_minutes", "saves a periodic checkpoint every n minutes", {0})),
      keep_periodic(section.get_optional<int64_t>(
          "keep_periodic", "number of newest periodic checkpoints to keep; by default all", {0})),
      last_minutes(section.get<double>(
          "last_minutes", 15, "minutes between updates of the last checkpoint within an epoch", {0})) {}

void write_checkpoint(const fs::path& path, const Checkpoint& checkpoint) {
  TensorFile file{.metadata = {{checkpoint_format_key, std::to_string(checkpoint_format_version)},
                               {"headrace_version", HEADRACE_VERSION},
                               {"recipe", to_yaml(checkpoint.recipe)},
                               {"state", to_json(checkpoint.state)}},
                  .tensors = checkpoint.tensors};
  file.metadata[checksum_key] = compute_checksum(file);
  write_safetensors(path, file);
}

Checkpoint parse_checkpoint(ByteSpan bytes, const fs::path& path) {
  TensorFile file;
  try {
    file = parse_safetensors(bytes, path);
  } catch (const InputError& error) {
    fail_input("{}; {}", error.what(), format_recovery_hint(path));
  }
  const long format_version = std::strtol(file.metadata[checkpoint_format_key].c_str(), nullptr, 10);
  if (format_version < 1)
    fail_input("{} is not a headrace checkpoint; use a file that a run wrote", path.string());
  if (format_version > checkpoint_format_version) {
    fail_input("{} has checkpoint format {}, and this headrace reads up to {}; use headrace {} or later",
               path.string(), format_version, checkpoint_format_version, file.metadata["headrace_version"]);
  }
  return {parse_yaml(file.metadata["recipe"], path.string()),
          parse_trainer_state(file.metadata["state"], path), std::move(file.tensors)};
}

MappedCheckpoint::MappedCheckpoint(fs::path file_path)
    : path(std::move(file_path)),
      mapping(std::make_unique<MappedFile>(path)),
      contents(parse_checkpoint(mapping->bytes(), path)) {}

MappedCheckpoint open_checkpoint(const fs::path& run_directory, const std::string& selector) {
  const fs::path directory = run_directory / "checkpoints";
  if (!selector.empty() && selector != "last" && selector != "best")
    return MappedCheckpoint(fs::exists(directory / selector) ? directory / selector : fs::path(selector));
  MappedCheckpoint last(find_last_checkpoint(run_directory));
  if (selector == "last") return last;
  const TrainerState& state = last.contents.state;
  if (selector.empty() && !state.monitor.should_stop_early(MonitorOptions(Options(last.contents.recipe))))
    return last;
  if (const fs::path best_path = find_best_checkpoint(directory, state); !best_path.empty())
    return MappedCheckpoint(best_path);
  if (!selector.empty())
    fail_input("{} has no best checkpoint; use --checkpoint last", run_directory.string());
  return last;
}

fs::path resolve_weights_path(const fs::path& file_or_run_directory) {
  return fs::is_directory(file_or_run_directory) ? find_last_checkpoint(file_or_run_directory)
                                                 : file_or_run_directory;
}

void CheckpointActions::add_if_best(double value, const CheckpointConfig& config, TrainerState& state) {
  auto& files = state.best_checkpoints;
  const auto insert_position = std::ranges::find_if(
      files, [&](const BestCheckpoint& file) { return state.monitor.is_better(value, file.metric_value); });
  if (insert_position - files.begin() >= config.keep_best) return;
  std::string metric_name = state.monitor.metric_name;
  std::ranges::replace(metric_name, '/', '_');
  files_to_write.push_back(
      fmt::format("best-epoch{:04}-{}-{:.4f}.safetensors", state.completed_epoch_count, metric_name, value));
  files.insert(insert_position, {files_to_write.back(), value});
  for (; std::ssize(files) > config.keep_best; files.pop_back())
    files_to_remove.push_back(files.back().file_name);
}

void CheckpointActions::add_periodic(const CheckpointConfig& config, TrainerState& state) {
  if (config.keep_periodic == 0) return;
  auto& files = state.periodic_checkpoints;
  const int64_t epoch = state.cursor.epoch + (state.cursor.position > 0 ? 1 : 0);
  files_to_write.push_back(fmt::format("epoch{:04}-step{:08}.safetensors", epoch, state.step));
  // Files that are never removed are not listed, so that the state does not grow.
  if (!config.keep_periodic) return;
  files.push_back(files_to_write.back());
  for (; std::ssize(files) > *config.keep_periodic; files.erase(files.begin()))
    files_to_remove.push_back(files.front());
}

void CheckpointActions::apply_actions(const RunDirectory& run_directory, const Checkpoint& checkpoint) const {
  // The files are copies, not hard links, so that corruption of one does not affect the others.
  for (const std::string& name : files_to_write)
    write_checkpoint(run_directory.get_checkpoint_directory() / name, checkpoint);
  write_checkpoint(run_directory.get_checkpoint_directory() / last_checkpoint_name, checkpoint);
  // The names may come from an untrusted checkpoint, so only the file name is used, to prevent path
  // traversal.
  for (const std::string& name : files_to_remove)
    fs::remove(run_directory.get_checkpoint_directory() / fs::path(name).filename());
}

}  // namespace headrace
