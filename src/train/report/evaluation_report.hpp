#pragma once

#include "tasks/metrics.hpp"
#include "train/report/sample_predictions.hpp"

namespace headrace {

/// What the report shows of the validation set.
struct EvaluationReport {
  int64_t epoch = 0;  ///< The epoch after which `details` was computed, or 0 if there is none.
  EvaluationDetails details;
  std::vector<SamplePrediction> worst_predictions;
  std::vector<SamplePrediction> random_predictions;
  std::string representation_html;  ///< The result of `render_representations`.
};

/// Returns the HTML sections with the per-class table, the confusion matrix, the precision-recall curves and
/// the predictions, as far as `report` has them.
std::string render_evaluation(const EvaluationReport& report, std::span<const std::string> class_names);

}  // namespace headrace
