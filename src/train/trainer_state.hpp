#pragma once

#include <string>
#include <vector>

#include "data/loader/sampler.hpp"
#include "train/data_module.hpp"
#include "train/logging/metric_utils.hpp"
#include "train/metric_monitor.hpp"

namespace headrace {

/// The wall-clock time that rank 0 spent in each phase of the training loop.
struct PhaseTimes {
  double data_seconds = 0;
  double compute_seconds = 0;
  double communication_seconds = 0;
  double evaluation_seconds = 0;
  double checkpoint_seconds = 0;

  double get_training_seconds() const { return data_seconds + compute_seconds + communication_seconds; }
  double get_total_seconds() const {
    return get_training_seconds() + evaluation_seconds + checkpoint_seconds;
  }
};

/// A checkpoint that is retained for its value of the monitored metric.
struct BestCheckpoint {
  std::string file_name;
  double metric_value = 0;
};

/// The state of a run, except for its tensors. It is identical on all ranks, apart from the times.
struct TrainerState {
  /// Returns whether an epoch's last step is done, but the epoch has not been evaluated and logged yet.
  bool is_epoch_end_pending() const { return cursor.epoch > completed_epoch_count; }

  Cursor cursor;  ///< The position of the next batch.
  /// The number of epochs that have been evaluated and logged. It is one less than `cursor.epoch` while
  /// `is_epoch_end_pending`.
  int64_t completed_epoch_count = 0;
  int64_t step = 0;  ///< The number of optimizer steps.
  int64_t sample_count = 0;
  int64_t last_logged_step = 0;  ///< The step of the last line of steps.jsonl.
  double elapsed_seconds = 0;    ///< The total duration of the completed epochs.

  RunningMeans log_interval_losses;
  RunningMeans epoch_losses;
  PhaseTimes epoch_times;
  Metrics initial_metrics;  ///< The evaluation before the first step.
  Metrics latest_metrics;   ///< The metrics of the last completed epoch.
  MetricMonitor monitor;

  std::vector<BestCheckpoint> best_checkpoints;  ///< Sorted from best to worst.
  std::vector<std::string> periodic_checkpoints;
  DatasetMetadata dataset_metadata;
  uint64_t initial_weights_hash = 0;  ///< The hash of the `backbone.weights` file, or 0 if unknown.
};

}  // namespace headrace
