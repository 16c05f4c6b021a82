#include "tasks/detect/detection_evaluation.hpp"

#include <numeric>

#include "core/error.hpp"
#include "distributed/torch_pch.hpp"
#include "tasks/detect/average_precision.hpp"

namespace headrace::detect {
namespace {

/// The columns of a sample's row.
enum Column { match_count_column, object_count_column, column_count };

/// All-reduces the host array `values` in place, reinterpreted as integers of type `dtype`.
template <class Value>
void all_reduce_integers(std::vector<Value>& values, at::ScalarType dtype, Collectives& collectives,
                         at::Device device) {
  if (collectives.is_single_process() || values.empty()) return;
  const auto element_count = static_cast<int64_t>(values.size() * sizeof(Value) / at::elementSize(dtype));
  const at::Tensor host_tensor = at::from_blob(values.data(), {element_count}, dtype);
  const at::Tensor device_tensor = host_tensor.to(device);
  collectives.all_reduce_in_place(device_tensor);
  host_tensor.copy_(device_tensor);
}

/// Returns the matches of all ranks, in sample order. Each rank leaves zeros in the other ranks' entries, so
/// that an all-reduce merges them.
std::vector<DetectionMatch> all_gather_matches(
    const std::vector<std::vector<DetectionMatch>>& matches_by_sample, const SampleRows& samples,
    Collectives& collectives, at::Device device) {
  std::vector<DetectionMatch> all_matches;
  const auto rows = samples.values.accessor<float, 2>();
  for (int64_t row = 0; row < rows.size(0); ++row) {
    all_matches.resize(all_matches.size() + static_cast<size_t>(rows[row][match_count_column]));
    std::ranges::copy_backward(matches_by_sample[samples.indices.data_ptr<int64_t>()[row]],
                               all_matches.end());
  }
  all_reduce_integers(all_matches, at::kInt, collectives, device);
  return all_matches;
}

at::Tensor count_sample_errors(std::span<const DetectionMatch> matches, const SampleRows& samples,
                               double score_threshold) {
  const auto rows = samples.values.accessor<float, 2>();
  std::vector<int64_t> error_counts(rows.size(0));
  for (int64_t row = 0; row < rows.size(0); ++row) {
    const auto match_count = static_cast<size_t>(rows[row][match_count_column]);
    error_counts[row] = count_errors(matches.first(match_count),
                                     static_cast<int64_t>(rows[row][object_count_column]), score_threshold);
    matches = matches.subspan(match_count);
  }
  return at::tensor(error_counts);
}

}  // namespace

Metrics evaluate_detector(Evaluation& evaluation, const std::function<Prediction(const Inputs&)>& predict,
                          const std::vector<std::string>& class_names, at::Device device) {
  const Source& source = evaluation.get_source();
  const int64_t class_count = std::ssize(class_names);
  std::vector<std::vector<DetectionMatch>> matches_by_sample(source.size());
  std::vector<int64_t> object_counts(class_count);
  const SampleRows samples = evaluation.collect_rows(column_count, [&](const Inputs& inputs) {
    const Prediction prediction = predict(inputs);
    std::vector<int64_t> rows;
    for (size_t row = 0; row < inputs.batch_indices.size(); ++row) {
      const int64_t index = inputs.batch->indices.get_data<int64_t>()[inputs.batch_indices[row]];
      const std::vector<Box> ground_truth = source.get_collated_dataset() != nullptr
                                                ? inputs.batch->targets.boxes[inputs.batch_indices[row]]
                                                : source.get_boxes(index);
      for (const Box& box : ground_truth) {
        if (box.label >= class_count) {
          fail_input("{} has a box of class {}, but the training set has {} classes; use labels from 0 to {}",
                     source.get_sample_name(index), box.label, class_count, class_count - 1);
        }
        object_counts[box.label] += box.is_crowd ? 0 : 1;
      }
      matches_by_sample[index] = match_detections(prediction.annotations[row].boxes, ground_truth);
      rows.insert(rows.end(), {std::ssize(matches_by_sample[index]),
                               std::ranges::count(ground_truth, false, &Box::is_crowd)});
    }
    return at::tensor(rows).view({-1, column_count});
  });
  all_reduce_integers(object_counts, at::kLong, evaluation.collectives(), device);
  const std::vector<DetectionMatch> matches =
      all_gather_matches(matches_by_sample, samples, evaluation.collectives(), device);
  Metrics metrics = compute_map_metrics(matches, object_counts, class_names);
  if (metrics.empty()) return metrics;

  const PrecisionRecallCurve curve =
      make_precision_recall_curve(matches, std::reduce(object_counts.begin(), object_counts.end()));
  const double threshold = curve.find_best_threshold(default_score_threshold);
  metrics.insert(metrics.begin() + 2,
                 {{"f1", curve.evaluate_threshold(threshold).compute_f1()}, {"score_threshold", threshold}});
  evaluation.details() = {
      .classes = compute_class_results(matches, object_counts, threshold),
      .worst_samples = samples.find_worst(count_sample_errors(matches, samples, threshold))};
  return metrics;
}

}  // namespace headrace::detect
