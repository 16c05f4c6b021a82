#include "train/checkpoint/checkpoint_manager.hpp"

#include "train/checkpoint/resume_validation.hpp"

namespace headrace {

void CheckpointManager::restore_or_initialize(TrainerState& state, const std::filesystem::path& run_directory,
                                              Console& console) {
  const std::filesystem::path path = run_directory / "checkpoints" / last_checkpoint_name;
  std::string bytes;
  // Rank 0 validates the checkpoint first, so that an error comes from the rank that can access the
  // directory.
  if (run_writer_ != nullptr && exists(run_writer_->get_last_checkpoint_path())) {
    bytes = read_file(path);
    const Checkpoint checkpoint = parse_checkpoint(as_bytes(bytes), path);
    if (validate_resume(checkpoint, session_.recipe(), state.dataset_metadata, run_directory, console)) {
      load_checkpoint(checkpoint, state);
    } else {
      bytes.clear();
    }
  }
  bytes = session_.rank().process_group.broadcast(bytes);
  if (bytes.empty()) {
    session_.model().load_pretrained_weights();
    if (run_writer_ != nullptr)
      state.initial_weights_hash = hash_weights_file(session_.recipe().engine.weights);
  } else if (run_writer_ == nullptr) {
    load_checkpoint(parse_checkpoint(as_bytes(bytes), path), state);
  }
}

void CheckpointManager::load_checkpoint(const Checkpoint& checkpoint, TrainerState& state) {
  session_.get_engine().load_state_dict(checkpoint.tensors);
  const DatasetMetadata current_metadata = std::exchange(state, checkpoint.state).dataset_metadata;
  // An older checkpoint lacks the content hashes, so the current ones are stored for the next resume to
  // compare.
  if (state.dataset_metadata.train.sample_hashes.empty()) {
    state.dataset_metadata.train = current_metadata.train;
    state.dataset_metadata.val = current_metadata.val;
  }
  saved_step_ = state.step;
  has_unsaved_changes_ = false;
}

void CheckpointManager::save(TrainerState& state, CheckpointActions actions, bool is_periodic) {
  if (is_periodic) {
    actions.add_periodic(session_.recipe().checkpoint, state);
    periodic_save_timer_.restart_timer();
  }
  if (run_writer_ != nullptr)
    run_writer_->save_checkpoint_async(state, session_.get_engine().state_dict(), std::move(actions));
  session_.rank().report_progress();
  has_unsaved_changes_ = false;
  saved_step_ = state.step;
  last_save_timer_.restart_timer();
}

bool CheckpointManager::is_periodic_save_due() const {
  return periodic_save_timer_.has_exceeded_minutes(session_.recipe().checkpoint.every_minutes);
}

bool CheckpointManager::is_last_save_due() const {
  return last_save_timer_.has_exceeded_minutes(session_.recipe().checkpoint.last_minutes);
}

}  // namespace headrace
