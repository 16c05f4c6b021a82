#pragma once

#include "tasks/batch_uploader.hpp"
#include "tasks/common/classification_ops.hpp"

namespace headrace {

/// One row of values for each sample that an evaluation has visited, ordered by sample index.
struct SampleRows {
  /// Returns the indices of the samples with the largest positive `errors`, which has one value per row.
  std::vector<int64_t> find_worst(const at::Tensor& errors) const;

  at::Tensor indices;  ///< int64 [samples]
  at::Tensor values;   ///< float32 [samples, width]
};

/// Runs a task over the evaluation data. The methods are collective: they visit each sample once, on one
/// rank, and return the same result on all ranks, for any world size. Samples that a loader skips are
/// excluded.
class Evaluation {
 public:
  /// Computes a task's values from one batch, which is never empty.
  using BatchFunction = std::function<at::Tensor(const Inputs&)>;

  /// The loaders must assign complete batches to ranks, not slices. `bank_loader` reads the training set for
  /// kNN, and may be null.
  Evaluation(Loader& validation_loader, Loader* bank_loader, BatchUploader& uploader,
             Collectives& collectives, std::function<void()> on_batch_end)
      : validation_loader_(validation_loader),
        bank_loader_(bank_loader),
        uploader_(uploader),
        collectives_(collectives),
        on_batch_end_(std::move(on_batch_end)) {}

  /// Returns whether the validation set has labels. Throws InputError if a label is not below `class_count`.
  bool has_labels(int64_t class_count) const;

  /// Permits the task to select among its alternatives, such as learning rates, by their results. Only the
  /// trainer's validation after an epoch does, so that a test set never influences the model.
  void allow_model_selection() { allows_model_selection_ = true; }
  bool allows_model_selection() const { return allows_model_selection_; }

  const Source& get_source() const { return validation_loader_.get_source(); }
  Collectives& collectives() const { return collectives_; }
  /// Calls `callback` for each non-empty validation batch of this rank. The caller must reduce the ranks'
  /// results in a way that does not depend on the world size.
  void for_each_batch(const std::function<void(const Inputs&)>& callback);

  /// Sums the `value_count` values that `batch_function` returns per batch over the validation set, and
  /// divides them by its sample count.
  std::vector<double> mean(int64_t value_count, const BatchFunction& batch_function);

  /// Collects the rows [N, width] that `batch_function` returns per batch over the validation set, on the
  /// host.
  SampleRows collect_rows(int64_t width, const BatchFunction& batch_function);
  /// Works like `mean`. `batch_function` also returns rows [N, `row_width`], which are collected in `rows`.
  std::vector<double> compute_means_and_rows(
      int64_t value_count, int64_t row_width, SampleRows& rows,
      const std::function<std::pair<at::Tensor, at::Tensor>(const Inputs&)>& batch_function);

  struct FeatureBank {
    at::Tensor features;  ///< float32 [samples, feature_count], ordered by sample index.
    at::Tensor labels;
  };
  /// Collects the features [N, feature_count] that `batch_function` returns per batch over the training set.
  FeatureBank collect_feature_bank(int64_t feature_count, const BatchFunction& batch_function);

  /// Reports a confusion matrix, summed over all ranks, which `headrace eval` prints after the metrics.
  void set_confusion_matrix(ConfusionCounts counts) { confusion_matrix_ = std::move(counts); }
  const ConfusionCounts& confusion_matrix() const { return confusion_matrix_; }
  /// Returns the results for the report, which the task fills identically on all ranks.
  EvaluationDetails& details() { return details_; }

 private:
  /// Runs one epoch of `loader`. `callback` receives the sample indices, on the device, and the inputs.
  void iterate_loader(Loader& loader, const std::function<void(const at::Tensor&, const Inputs&)>& callback);
  /// Collects the rows that `batch_function` returns over one epoch of `loader`, on the device.
  SampleRows gather_rows(Loader& loader, int64_t width, const BatchFunction& batch_function);

  Loader& validation_loader_;
  Loader* bank_loader_;
  BatchUploader& uploader_;
  Collectives& collectives_;
  std::function<void()> on_batch_end_;
  ConfusionCounts confusion_matrix_;
  EvaluationDetails details_;
  bool allows_model_selection_ = false;
};

/// Returns the specs of the metrics of `evaluate_classifier`.
MetricSpecs get_classification_metric_specs();

/// Returns "loss", "top1" and "top5" of a classifier on a backbone's features and, if `knn_options` is set,
/// "knn_top1" of those features. `predict` returns the features and the logits.
Metrics evaluate_classifier(Evaluation& evaluation, const Backbone& backbone,
                            const std::function<Prediction(const Inputs&)>& predict, int64_t class_count,
                            const std::optional<KnnOptions>& knn_options);

}  // namespace headrace
