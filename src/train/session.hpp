#pragma once

#include <functional>
#include <memory>
#include <set>

#include "distributed/launch/job.hpp"
#include "train/config/recipe.hpp"
#include "train/data_module.hpp"
#include "train/engine/engine.hpp"

namespace headrace {

using ProgressCallback = std::function<void(int64_t completed_count, int64_t total_count)>;

/// Owns one rank's model, engine and loaders, for training, evaluation and benchmarking. The constructor's
/// arguments must outlive this object.
class Session {
 public:
  /// Collective. Throws InputError if the recipes or the datasets differ between ranks.
  Session(const Recipe& recipe, const Datasets& data, const RankContext& rank);

  const Recipe& recipe() const { return recipe_; }
  const Datasets& data() const { return data_; }
  const RankContext& rank() const { return rank_; }
  ModelReplica& model() { return model_; }
  /// Returns the engine, which the first call creates with the gradient buffers and the optimizer state.
  Engine& get_engine() { return engine_ ? *engine_ : engine_.emplace(model_, recipe_.engine); }
  int get_loader_thread_count() const { return loader_options_.thread_count; }
  int64_t get_batches_per_epoch() const { return run_info_.batches_per_epoch; }

  /// Returns the shuffled training loader, which is created on the first call.
  Loader& get_training_loader();
  /// Returns an unsharded evaluation loader that neither skips nor caches samples.
  std::unique_ptr<Loader> make_prediction_loader(const SourcePtr& source) const;
  /// Collective. Evaluates the validation set, and calls `on_progress` after each batch. See
  /// also `Evaluation::allow_model_selection`.
  EvaluationResult evaluate(const ProgressCallback& on_progress, bool allows_model_selection = false);
  /// Collective. Calls `Task::visit_training_set`, and reports its progress as `evaluate` does.
  void visit_training_set(const ProgressCallback& on_progress);
  /// Collective. Returns the warnings that are new since the last call: the read error of each corrupt sample
  /// that was replaced, and the task's per-sample warnings.
  std::vector<std::string> take_warnings();
  /// Returns the library versions, hardware and dataset sizes, for the run's recipe.yaml.
  ConfigNode get_description() const;

 private:
  /// Returns a loader that applies the evaluation view and converts to the training set's channel count.
  std::unique_ptr<Loader> make_evaluation_loader(const SourcePtr& source, LoaderOptions options) const;

  const Recipe& recipe_;
  const Datasets& data_;
  const RankContext& rank_;
  RunInfo run_info_;
  ModelReplica model_;
  std::optional<Engine> engine_;
  LoaderOptions loader_options_;
  std::unique_ptr<Loader> training_loader_;
  std::unique_ptr<Loader> validation_loader_;
  std::unique_ptr<Loader> bank_loader_;
  std::set<std::string> reported_warnings_;
};

}  // namespace headrace
