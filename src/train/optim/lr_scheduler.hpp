#pragma once

#include <array>
#include <functional>
#include <optional>

#include "core/registry.hpp"

namespace headrace {

/// A position in a run, measured in optimizer steps.
struct StepPosition {
  int64_t update_index = 0;  ///< Zero-based.
  int64_t updates_per_epoch = 1;
  int64_t total_update_count = 1;
};

struct PlateauOptions {
  double factor;
  int patience;
  double threshold;
  double min_factor;
};

/// Computes the fraction of the peak learning rate at each optimizer step: a linear warm-up, then a decay.
class LrScheduler {
 public:
  /// `progress` increases from 0 at the end of the warm-up to 1 at the end of the run.
  using DecayFunction = std::function<double(double progress, const StepPosition& position)>;

  /// Constructs a placeholder, which must be assigned before use.
  LrScheduler() = default;
  /// Reads the options of the warm-up, and `total_steps`.
  LrScheduler(Options& options, DecayFunction decay, std::optional<PlateauOptions> plateau_options = {});

  double compute_lr_factor(const StepPosition& position, double peak_learning_rate) const;
  /// Records an epoch's monitored metric. Only the plateau schedule uses it.
  void record_metric(double metric, bool higher_is_better);

  /// Returns the values that `record_metric` changes, for checkpoints.
  std::array<double, 4>& state() { return state_; }

 private:
  double warmup_epochs_ = 0;
  int64_t warmup_step_count_ = 0;
  double warmup_fraction_ = 0;
  std::optional<double> warmup_lr_;
  std::optional<int64_t> total_step_count_;
  DecayFunction decay_;
  std::optional<PlateauOptions> plateau_options_;
  /// The plateau factor, the best metric, and the numbers of evaluations since that metric and in total.
  std::array<double, 4> state_{1, 0, 0, 0};
};

const Registry<LrScheduler>& get_scheduler_registry();

}  // namespace headrace
