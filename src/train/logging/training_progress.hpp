#pragma once

#include <optional>

#include "train/config/recipe.hpp"
#include "train/logging/console.hpp"

namespace headrace {

/// Displays the epoch's progress, the throughput, the estimated remaining time and `loss`, if `console` is
/// due for an update. At least one batch of the current epoch must be complete.
void show_training_progress(Console& console, const Recipe& recipe, const TrainerState& state,
                            int64_t batches_per_epoch, std::optional<double> loss);

}  // namespace headrace
