#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/file_io.hpp"
#include "serialization/safetensors.hpp"
#include "train/logging/run_directory.hpp"
#include "train/trainer_state.hpp"

namespace headrace {

/// Holds the options of a recipe's `checkpoint` section.
struct CheckpointConfig {
  explicit CheckpointConfig(Options section);

  int64_t keep_best;
  std::optional<int64_t> every_epochs;
  std::optional<int64_t> every_steps;
  std::optional<double> every_minutes;
  std::optional<int64_t> keep_periodic;
  double last_minutes;
};

/// Holds the complete state of a run, which is stored as one safetensors file.
struct Checkpoint {
  ConfigNode recipe;  ///< The resolved recipe.
  TrainerState state;
  std::vector<NamedTensor> tensors;
};

constexpr int checkpoint_format_version = 1;

/// Writes `checkpoint` to `path` atomically. Throws Error.
void write_checkpoint(const std::filesystem::path& path, const Checkpoint& checkpoint);
/// Parses `bytes`, which were read from `path`. The returned tensors point into `bytes`. Throws InputError.
Checkpoint parse_checkpoint(ByteSpan bytes, const std::filesystem::path& path);

/// A memory-mapped checkpoint file with its parsed contents, whose tensors point into the mapping.
struct MappedCheckpoint {
  /// Verifies and parses the file. Throws InputError.
  explicit MappedCheckpoint(std::filesystem::path file_path);

  std::filesystem::path path;
  std::unique_ptr<MappedFile> mapping;
  Checkpoint contents;
};

/// Opens the checkpoint of `run_directory` that `selector` names: "last", "best", a file name or a path. An
/// empty `selector` means the best checkpoint if early stopping ended the run, and otherwise the last. Throws
/// InputError.
MappedCheckpoint open_checkpoint(const std::filesystem::path& run_directory, const std::string& selector);

/// Returns the file that a value of `backbone.weights` refers to: the file itself, or the last checkpoint of
/// a run directory. Throws InputError.
std::filesystem::path resolve_weights_path(const std::filesystem::path& file_or_run_directory);

/// Lists the files that one save writes to and removes from checkpoints/, in addition to the last checkpoint.
struct CheckpointActions {
  std::vector<std::string> files_to_write;
  std::vector<std::string> files_to_remove;

  // The next two methods record the files in `state`, and must be called before it is saved.

  /// Adds a checkpoint for the epoch that has just ended, if its monitored `value` is among the `keep_best`
  /// best.
  void add_if_best(double value, const CheckpointConfig& config, TrainerState& state);
  /// Adds a periodic checkpoint, and removes the oldest ones in excess of `keep_periodic`.
  void add_periodic(const CheckpointConfig& config, TrainerState& state);

  /// Writes and removes the files. The last checkpoint is written after the files that it references and
  /// before the removals, so all of them exist after a crash at any point.
  void apply_actions(const RunDirectory& run_directory, const Checkpoint& checkpoint) const;
};

}  // namespace headrace
