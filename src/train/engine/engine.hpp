#pragma once

#include <memory>
#include <vector>

#include "serialization/safetensors.hpp"
#include "train/engine/model_replica.hpp"

namespace headrace {

class TrainStep;

/// Trains one rank's `ModelReplica`: it owns the optimizers, the learning-rate schedule and gradient
/// accumulation. All ranks must call the collective methods in the same order. Use it only on the thread that
/// constructed it. Throws Error with advice if memory runs out.
class Engine {
 public:
  /// `model` and `config` must outlive this object.
  Engine(ModelReplica& model, const EngineConfig& config);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  /// Collective. Trains on one batch, and returns whether the optimizer stepped, which it does after every
  /// `accumulate` batches of an epoch and after the last. `batch.slice` determines the position in the
  /// schedule. On a GPU, it returns before the work has finished.
  bool step(const Batch& batch);
  /// Returns the learning rate of the latest optimizer step.
  double learning_rate() const { return learning_rate_; }
  /// Collective; synchronizes with the device. Returns the means of "loss" and its terms over the batches
  /// since the last call, or no metrics if there were none. A non-finite loss in any batch makes the mean
  /// non-finite.
  Metrics take_losses();
  /// Returns warnings about a user's module: why it runs without a CUDA graph and, once after the first step,
  /// which of its parts are not trained.
  std::vector<std::string> take_warnings();
  /// Passes an epoch's monitored metric to the plateau schedule. Other schedules ignore it.
  void record_metric(double metric, bool higher_is_better) {
    lr_scheduler_.record_metric(metric, higher_is_better);
  }

  /// Returns a copy of every tensor that later steps depend on, identical on all ranks. Call it only before
  /// the first `step` or after one that returned true. Names start with "model.", "ema.", "optimizer.",
  /// "schedule." or "scaler.".
  std::vector<NamedTensor> state_dict();
  /// Restores `state`, and ignores names with other prefixes. Throws InputError, naming a tensor that is
  /// missing or has the wrong shape.
  void load_state_dict(const std::vector<NamedTensor>& state);

 private:
  ModelReplica& model_;
  const EngineConfig& config_;
  const RunInfo& run_info_;
  LrScheduler lr_scheduler_;
  std::unique_ptr<TrainStep> train_step_;
  double learning_rate_ = 0;
  bool has_stepped_ = false;
  bool has_reported_parameters_ = false;
};

}  // namespace headrace
