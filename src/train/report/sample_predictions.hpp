#pragma once

#include <span>
#include <string>
#include <vector>

#include "image/visualization/rgb_image.hpp"
#include "tasks/metrics.hpp"

namespace headrace {

class Session;

/// A validation sample with the model's prediction, as the report shows it.
struct SamplePrediction {
  std::string name;
  /// The encoded images: the prediction and then the ground truth for masks and boxes, otherwise only the
  /// input.
  std::vector<std::string> jpeg_images;
  std::string predicted;  ///< The predicted labels, values or text.
  std::string expected;
  bool is_wrong = false;
  bool is_compact = false;                          ///< Whether a small image suffices.
  std::vector<std::pair<std::string, Rgb>> legend;  ///< The classes that are drawn, with their colors.
};

/// Returns up to `max_count` distinct indices below `sample_count`, in ascending order. They are the same at
/// every call.
std::vector<int64_t> sample_indices(int64_t sample_count, int64_t max_count);
/// Returns the indices of a few validation samples, which are the same in every run on the same data.
std::vector<int64_t> select_random_samples(const Session& session);

/// Returns the predictions for the validation samples at `indices`. `metrics` supplies the thresholds. The
/// result is empty if the task has no predictions. This is not a collective operation.
std::vector<SamplePrediction> make_sample_predictions(Session& session, const std::vector<int64_t>& indices,
                                                      const Metrics& metrics);

}  // namespace headrace
