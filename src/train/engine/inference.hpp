#pragma once

#include <functional>
#include <span>

#include "image/annotation.hpp"
#include "train/engine/model_replica.hpp"

namespace headrace {

struct Inputs;

/// A model's outputs for one batch, in host memory, with one row per sample.
struct PredictionBatch {
  std::span<const int64_t> indices;  ///< The sample indices in the loader's source.
  std::span<const float> embeddings;
  std::span<const Annotation> annotations;  ///< Empty for a model that outputs only embeddings or values.
  std::span<const float> values;  ///< The class probabilities or the regressed values, if there are any.

  std::span<const float> get_embedding(size_t row) const { return get_row(embeddings, row); }
  std::span<const float> get_values(size_t row) const { return get_row(values, row); }

 private:
  std::span<const float> get_row(std::span<const float> matrix, size_t row) const {
    return matrix.subspan(row * matrix.size() / indices.size(), matrix.size() / indices.size());
  }
};

/// The thresholds with the best F1 on the validation set, or their defaults if it has not been evaluated.
struct Thresholds {
  /// `metrics` is a line of metrics.jsonl.
  Thresholds(const Metrics& metrics, const std::vector<std::string>& class_names);

  /// Returns the labels whose `probabilities` reach their thresholds.
  std::vector<int64_t> select_labels(std::span<const float> probabilities) const;

  double min_box_score;
  std::vector<double> min_probabilities;  ///< One for each class of a multi-label model.
};

/// Collective. Evaluates `model` on one epoch of `validation_loader`. `bank_loader` reads the training set
/// with the evaluation view if the task needs a feature bank, and is null otherwise. Both loaders use
/// ShardingMode::batch_per_rank, without shuffling. `on_batch_end` is called on all ranks after each loader
/// step; if it throws, the model is left unchanged. See also `Evaluation::allow_model_selection`.
EvaluationResult evaluate_model(ModelReplica& model, Loader& validation_loader, Loader* bank_loader,
                                bool allows_model_selection, const std::function<void()>& on_batch_end);

/// Collective. Calls `Task::visit_training_set` with `loader`, which is like those of `evaluate_model`.
void run_training_set_pass(ModelReplica& model, Loader& loader, const std::function<void()>& on_batch_end);

/// Calls `on_batch` for each batch of one epoch of `loader`, within `ModelReplica::run_inference`. Not
/// collective.
void visit_batches(ModelReplica& model, Loader& loader,
                   const std::function<void(Task&, const Inputs&)>& on_batch);

/// Calls `on_batch` with the predictions for each batch of one epoch of `loader`. Not collective.
void predict_batches(ModelReplica& model, Loader& loader,
                     const std::function<void(const PredictionBatch&)>& on_batch);

}  // namespace headrace
