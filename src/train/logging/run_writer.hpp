#pragma once

#include <future>
#include <optional>

#include "data/external/python_service.hpp"
#include "train/checkpoint/checkpoint.hpp"
#include "train/config/recipe.hpp"
#include "train/logging/callback_channel.hpp"
#include "train/logging/console.hpp"
#include "train/logging/metrics_logger.hpp"
#include "train/logging/run_directory.hpp"
#include "train/report/evaluation_report.hpp"

namespace headrace {

/// Writes all files of a run directory. Only rank 0 has an instance.
class RunWriter {
 public:
  /// Locks the run directory, but writes nothing yet. Throws InputError.
  RunWriter(const OutputOptions& options, const Recipe& recipe);

  const std::filesystem::path& get_path() const { return run_directory_.path(); }
  std::filesystem::path get_last_checkpoint_path() const {
    return run_directory_.get_checkpoint_directory() / last_checkpoint_name;
  }

  /// Creates the run's files, or rolls them back to `state`. `environment_info` describes the hardware and
  /// software.
  void start_run(const TrainerState& state, const ConfigNode& environment_info);
  const MetricsLogger& metrics_logger() const { return *metrics_logger_; }
  // The next two methods log one line, and block until the callbacks have handled it.
  void log_step(const TrainerState& state, const Metrics& metrics);
  void log_epoch(const TrainerState& state, const EvaluationReport& evaluation);
  bool is_stop_requested() const { return callback_channel_.is_stop_requested(); }

  /// Waits for the previous save, and then writes the checkpoint on a background thread while training
  /// continues.
  void save_checkpoint_async(const TrainerState& state, std::vector<NamedTensor> tensors,
                             CheckpointActions actions);
  /// Rethrows the exception of the pending save, if that has failed. Does not wait for the save.
  void poll_pending_save();
  /// Waits for the pending save, and writes the final status and the report.
  void finish_run(const TrainerState& state, const std::string& outcome, const std::string& reason,
                  EvaluationReport evaluation);

 private:
  void send_event(const CallbackChannel::Event& event);
  /// Writes the report's images and their captions to samples/, for callbacks.
  void write_sample_files() const;
  /// Waits for the pending save, and sends its event to the callbacks.
  void wait_for_pending_save();
  RunStatus make_status(const TrainerState& state, const std::string& outcome,
                        const std::string& reason) const;
  void write_report(const TrainerState& state, const RunStatus& status) const;

  const Recipe& recipe_;
  ConfigNode recorded_recipe_;  ///< The resolved recipe, as the run stores it.
  RunDirectory run_directory_;
  std::shared_ptr<const RemoteRun> remote_run_;  ///< Null unless the run directory is its working copy.
  CallbackChannel callback_channel_;
  std::optional<PythonService> wandb_process_;
  std::optional<CallbackChannel> wandb_channel_;
  ConfigNode environment_info_;
  EvaluationReport evaluation_;
  std::optional<MetricsLogger> metrics_logger_;
  Timer report_timer_;
  std::future<CallbackChannel::Event> pending_save_;
};

}  // namespace headrace
