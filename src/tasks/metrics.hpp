#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace headrace {

/// Named values, in display order. A task's names have no "train/" or "val/" prefix, which the trainer adds.
using Metrics = std::vector<std::pair<std::string, double>>;

/// A square confusion matrix, indexed by the true class and then by the predicted class.
using ConfusionCounts = std::vector<std::vector<int64_t>>;

enum class MetricDirection { minimize, maximize };

enum class MetricUnit {
  number,
  fraction,  ///< Displayed as a percentage.
};

struct PrecisionRecall {
  double precision = 0;
  double recall = 0;

  double compute_f1() const { return recall > 0 ? 2 * precision * recall / (precision + recall) : 0; }
};

/// The results of one class, or of one target of a regression.
struct ClassResult {
  int64_t label = 0;
  int64_t support = 0;                 ///< The number of its samples, boxes or pixels.
  Metrics scores;                      ///< The names are the same for all classes.
  std::vector<PrecisionRecall> curve;  ///< Sorted by recall. May be empty.
};

/// A nonzero cell of a confusion matrix.
struct Confusion {
  int64_t target = 0;
  int64_t prediction = 0;
  int64_t count = 0;
};

/// The results that only the report shows. Any member may be empty.
struct EvaluationDetails {
  std::vector<ClassResult> classes;
  MetricUnit score_unit = MetricUnit::fraction;
  std::vector<Confusion> confusions;
  std::vector<int64_t>
      worst_samples;  ///< The indices of the samples with the largest errors, the worst first.
};

/// The result of evaluating a model on one dataset.
struct EvaluationResult {
  Metrics metrics;                   ///< Empty if there is nothing to score, as with unlabeled images.
  ConfusionCounts confusion_matrix;  ///< Empty unless the task reports one.
  EvaluationDetails details;
};

// The thresholds of a run that has not been evaluated.
constexpr double default_class_threshold = 0.5;
constexpr double default_score_threshold = 0.25;

/// Returns the name of a class in metric names. A name that several classes have is followed by the label.
std::string get_unique_class_name(std::span<const std::string> class_names, int64_t label);

/// A warning that is printed after each epoch whose training mean of a metric is below `threshold`.
struct LowValueWarning {
  double threshold = 0;
  std::string problem;
  std::string advice;
};

/// A task's declaration of one metric or loss term. It also covers the per-class metrics "NAME/CLASS".
struct MetricSpec {
  std::string name;
  MetricDirection direction = MetricDirection::maximize;  ///< The mode that `monitor_mode: auto` uses.
  MetricUnit unit = MetricUnit::number;
  std::optional<LowValueWarning> low_value_warning;
};

using MetricSpecs = std::vector<MetricSpec>;

/// Returns the spec of a logged metric, such as "val/top1" or "val/iou/road". The spec of a metric that
/// `specs` does not declare is inferred from naming conventions: losses, "cer" and "wer" are minimized, and
/// per-class metrics, accuracies and error rates are fractions.
MetricSpec get_metric_spec(const MetricSpecs& specs, std::string_view logged_name);

/// Returns the message of each `LowValueWarning` that the "train/" entries of `epoch_metrics` trigger.
std::vector<std::string> format_metric_warnings(const MetricSpecs& specs, const Metrics& epoch_metrics);

}  // namespace headrace
