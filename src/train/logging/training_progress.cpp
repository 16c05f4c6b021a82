#include "train/logging/training_progress.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace headrace {

void show_training_progress(Console& console, const Recipe& recipe, const TrainerState& state,
                            int64_t batches_per_epoch, std::optional<double> loss) {
  if (!console.is_update_due()) return;
  const int64_t completed_count =
      state.is_epoch_end_pending() ? batches_per_epoch : state.cursor.position / recipe.global_batch_size;
  const double batch_seconds =
      state.epoch_times.get_training_seconds() / static_cast<double>(completed_count);
  // The previous epoch's duration also includes evaluation.
  const double epoch_seconds = find_metric(state.latest_metrics, "seconds")
                                   .value_or(batch_seconds * static_cast<double>(batches_per_epoch));
  const int64_t last_epoch = std::min(recipe.epoch_count, recipe.stop_at_epoch.value_or(INT64_MAX));
  const double remaining_seconds =
      epoch_seconds * (static_cast<double>(last_epoch - state.completed_epoch_count) -
                       static_cast<double>(completed_count) / static_cast<double>(batches_per_epoch));
  console.show_progress(
      fmt::format("epoch {}/{}", state.completed_epoch_count + 1, recipe.epoch_count), completed_count,
      batches_per_epoch,
      fmt::format("{:.0f} samples/s  {} left{}",
                  static_cast<double>(recipe.global_batch_size) / batch_seconds,
                  format_duration(remaining_seconds), loss ? fmt::format("  loss {:#.4g}", *loss) : ""));
}

}  // namespace headrace
