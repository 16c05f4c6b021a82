#pragma once

#include <filesystem>

#include "core/timer.hpp"
#include "train/logging/run_writer.hpp"
#include "train/session.hpp"

namespace headrace {

/// Restores a run from its last checkpoint, tracks when a save is due, and saves. Every rank has an instance,
/// but only rank 0 accesses the run directory, so the nodes need no shared file system.
class CheckpointManager {
 public:
  /// `run_writer` is null on all ranks but rank 0. The arguments must outlive this object.
  CheckpointManager(Session& session, RunWriter* run_writer) : session_(session), run_writer_(run_writer) {}

  /// Collective. Loads the last checkpoint into the session and `state`, or loads `backbone.weights` if there
  /// is no checkpoint to resume. Throws InputError if the checkpoint is incompatible with the recipe or
  /// `state.dataset_metadata`.
  void restore_or_initialize(TrainerState& state, const std::filesystem::path& run_directory,
                             Console& console);

  /// Starts writing the last checkpoint and the files of `actions` in the background. If `is_periodic`, it
  /// also keeps a periodic checkpoint and records it in `state`. All ranks must call it, to keep their states
  /// equal.
  void save(TrainerState& state, CheckpointActions actions, bool is_periodic);

  void mark_unsaved() { has_unsaved_changes_ = true; }
  bool has_unsaved_changes() const { return has_unsaved_changes_; }
  int64_t saved_step() const { return saved_step_; }

  /// Returns whether `checkpoint.every_minutes` has elapsed on this rank.
  bool is_periodic_save_due() const;
  /// Returns whether `checkpoint.last_minutes` has elapsed on this rank.
  bool is_last_save_due() const;

 private:
  void load_checkpoint(const Checkpoint& checkpoint, TrainerState& state);

  Session& session_;
  RunWriter* run_writer_;
  bool has_unsaved_changes_ = true;
  int64_t saved_step_ = 0;
  Timer periodic_save_timer_;
  Timer last_save_timer_;
};

}  // namespace headrace
