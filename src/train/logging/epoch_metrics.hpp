#pragma once

#include "train/trainer_state.hpp"

namespace headrace {

/// Increments the epoch count, stores the epoch's mean losses, times and `validation_metrics` in `state` as
/// its latest metrics, and resets the accumulators. `sample_count` is the number of samples in the epoch.
void finalize_epoch_metrics(TrainerState& state, int64_t sample_count, const Metrics& validation_metrics,
                            double cpu_seconds);

}  // namespace headrace
