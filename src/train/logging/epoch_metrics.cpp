#include "train/logging/epoch_metrics.hpp"

#include <unistd.h>

#include <cmath>
#include <fstream>
#include <utility>

#include "train/logging/metrics_logger.hpp"

namespace headrace {
namespace {

double round_to_4_decimals(double value) { return std::round(value * 1e4) / 1e4; }

double read_rss_mb() {
  double total_page_count = 0;
  double resident_page_count = 0;
  std::ifstream("/proc/self/statm") >> total_page_count >> resident_page_count;
  return resident_page_count * getpagesize() / (1 << 20);
}

}  // namespace

void finalize_epoch_metrics(TrainerState& state, int64_t sample_count, const Metrics& validation_metrics,
                            double cpu_seconds) {
  const PhaseTimes times = std::exchange(state.epoch_times, {});
  state.elapsed_seconds += times.get_total_seconds();
  state.latest_metrics = {{"epoch", ++state.completed_epoch_count},
                          {"step", state.step},
                          {"samples", state.sample_count},
                          {"seconds", round_to_4_decimals(times.get_total_seconds())},
                          {"rss_mb", round_to_4_decimals(read_rss_mb())}};
  append_metrics(state.latest_metrics, state.epoch_losses.compute_and_reset());
  append_metrics(state.latest_metrics, validation_metrics);
  append_metrics(state.latest_metrics,
                 {{"samples_per_second",
                   round_to_4_decimals(static_cast<double>(sample_count) / times.get_training_seconds())},
                  {"cpu_seconds", round_to_4_decimals(cpu_seconds)},
                  {"time/data", round_to_4_decimals(times.data_seconds)},
                  {"time/compute", round_to_4_decimals(times.compute_seconds)},
                  {"time/communication", round_to_4_decimals(times.communication_seconds)},
                  {"time/evaluation", round_to_4_decimals(times.evaluation_seconds)},
                  {"time/saving", round_to_4_decimals(times.checkpoint_seconds)},
                  {"time", get_unix_time()}});
}

}  // namespace headrace
