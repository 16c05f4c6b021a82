#pragma once

#include <memory>
#include <optional>
#include <string>

#include "train/checkpoint/checkpoint_manager.hpp"
#include "train/control_flags.hpp"
#include "train/logging/console.hpp"
#include "train/logging/run_writer.hpp"
#include "train/session.hpp"
#include "train/step_timer.hpp"

namespace headrace {

/// The outcome of a run.
struct RunResult {
  std::string state;  ///< "finished", "stopped" or "failed".
  std::string reason;
  int exit_status = 0;
};

/// Runs the training loop on one rank. The constructor and `run` are collective.
class Trainer {
 public:
  /// Locks the run directory, and resumes from its last checkpoint if it has one. `command_timer` measures
  /// the time since the command started. Throws InputError if the directory is incompatible with the recipe.
  Trainer(Session& session, const OutputOptions& output_options, Console& console, Timer command_timer);

  /// Trains until the run finishes, is stopped or diverges, and writes the final status and the report.
  RunResult run();

  const TrainerState& state() const { return state_; }
  const std::filesystem::path& run_directory() const { return run_directory_; }
  /// Returns which pretrained weights the run has loaded, or an empty string.
  const std::string& get_weights_summary() const { return session_.model().weights_summary(); }

 private:
  RunResult run_training_loop();
  std::optional<RunResult> check_stop_conditions() const;
  void run_initial_evaluation();
  void train_step();
  void finish_epoch();
  void run_interruptible_pass(const std::string& label, std::string_view detail,
                              const std::function<void(const ProgressCallback&)>& run_pass);
  /// Collective. Also stores the details in `evaluation_report_`, as those of `epoch`.
  std::optional<Metrics> evaluate(const std::string& label, int64_t epoch);
  void add_report_predictions();
  void synchronize_control_flags();
  void collect_losses();
  void validate_weights() const;
  [[noreturn]] void throw_diverged(std::string_view quantity_name) const;
  void print_warnings();
  void log_step();
  void save_checkpoint(CheckpointActions actions = {}, bool is_periodic = false);

  Session& session_;
  Engine& engine_;
  const Recipe& recipe_;
  Loader& loader_;
  Console& console_;
  std::unique_ptr<RunWriter> run_writer_;  ///< Null on all ranks except rank 0.
  std::filesystem::path run_directory_;
  TrainerState state_;
  CheckpointManager checkpoint_manager_;
  StepTimer step_timer_;
  Timer command_timer_;
  ControlFlags control_flags_;
  /// The number of batches whose losses have not been collected from the engine yet.
  int64_t pending_batch_count_ = 0;
  std::optional<double> displayed_loss_;
  EvaluationReport evaluation_report_;
};

}  // namespace headrace
