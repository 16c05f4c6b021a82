#include "train/report/sample_predictions.hpp"

#include <fmt/format.h>

#include <set>

#include "core/error.hpp"
#include "core/random.hpp"
#include "data/sample_visualization.hpp"
#include "image/visualization/draw_annotations.hpp"
#include "train/engine/inference.hpp"
#include "train/session.hpp"

namespace headrace {
namespace {

constexpr int64_t random_sample_count = 6;
constexpr int max_thumbnail_size = 720;
constexpr int max_compact_thumbnail_size = 360;

class SampleRenderer {
 public:
  SampleRenderer(const Session& session, const Metrics& metrics)
      : class_names_(session.data().metadata.class_names),
        type_(session.recipe().engine.task.prediction_type),
        thresholds_(metrics, class_names_) {}

  SamplePrediction render_sample(const Source& source, const PredictionBatch& batch, size_t row) const {
    const int64_t index = batch.indices[row];
    const bool is_spatial = type_ == PredictionType::masks || type_ == PredictionType::boxes;
    SamplePrediction result{.name = source.get_sample_name(index),
                            .is_compact = !is_spatial && type_ != PredictionType::text};
    const Annotation prediction = batch.annotations.empty() ? Annotation() : batch.annotations[row];
    const Annotation ground_truth = load_sample_annotation(source, index);
    if (type_ == PredictionType::multiple_labels || type_ == PredictionType::values) {
      result.predicted = format_vector(batch.get_values(row));
      result.expected = format_vector(source.get_targets(index).vector);
      result.is_wrong = type_ == PredictionType::multiple_labels && result.predicted != result.expected;
    } else if (!is_spatial) {
      result.predicted = format_caption(prediction, class_names_);
      result.expected = format_caption(ground_truth, class_names_);
      result.is_wrong =
          !result.expected.empty() && (prediction.text != ground_truth.text ||
                                       (prediction.label && prediction.label != ground_truth.label));
    }

    const RgbImage full_image = load_sample_image(source, index);
    std::set<int64_t> labels;
    for (const Annotation* source_annotation : {&prediction, &ground_truth}) {
      Annotation annotation = *source_annotation;
      std::erase_if(annotation.boxes, [&](const Box& box) { return box.score < thresholds_.min_box_score; });
      RgbImage image = make_thumbnail(full_image, annotation,
                                      result.is_compact ? max_compact_thumbnail_size : max_thumbnail_size);
      draw_annotation(image, annotation, class_names_);
      result.jpeg_images.push_back(encode_jpeg(image));
      if (!is_spatial) break;
      for (const Box& box : annotation.boxes) labels.insert(box.label);
      labels.insert(annotation.mask.labels.begin(), annotation.mask.labels.end());
    }
    labels.erase(wide_ignore_label);
    for (const int64_t label : labels) {
      result.legend.emplace_back(get_label_name(label, class_names_), type_ == PredictionType::boxes
                                                                          ? get_box_color(label)
                                                                          : get_class_color(label));
    }
    return result;
  }

 private:
  std::string format_vector(std::span<const float> values) const {
    std::vector<std::string> parts;
    if (type_ == PredictionType::values) {
      for (const float value : values) parts.push_back(fmt::format("{:.5g}", value));
    } else {
      for (const int64_t label : thresholds_.select_labels(values)) parts.push_back(class_names_[label]);
    }
    return parts.empty() ? "none" : fmt::format("{}", fmt::join(parts, ", "));
  }

  const std::vector<std::string>& class_names_;
  PredictionType type_;
  Thresholds thresholds_;
};

}  // namespace

std::vector<int64_t> select_random_samples(const Session& session) {
  return sample_indices(session.data().val ? session.data().val->size() : 0, random_sample_count);
}

std::vector<int64_t> sample_indices(int64_t sample_count, int64_t max_count) {
  if (sample_count == 0) return {};
  const Permutation permutation(sample_count, PhiloxGenerator(0, RngStream::subset));
  std::vector<int64_t> indices(std::min(max_count, sample_count));
  for (int64_t position = 0; int64_t& index : indices) index = permutation(position++);
  std::ranges::sort(indices);
  return indices;
}

std::vector<SamplePrediction> make_sample_predictions(Session& session, const std::vector<int64_t>& indices,
                                                      const Metrics& metrics) {
  if (indices.empty() || session.data().val->get_collated_dataset() != nullptr) return {};
  const SourcePtr source = make_subset(session.data().val, indices);
  const SampleRenderer renderer(session, metrics);
  std::vector<SamplePrediction> predictions(indices.size());
  try {
    predict_batches(session.model(), *session.make_prediction_loader(source),
                    [&](const PredictionBatch& batch) {
                      if (batch.annotations.empty() && batch.values.empty()) return;
                      for (size_t row = 0; row < batch.indices.size(); ++row)
                        predictions[batch.indices[row]] = renderer.render_sample(*source, batch, row);
                    });
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch)
    // A task without predictions, or a corrupt image that evaluation skips, must not fail a finished run.
  }
  std::erase_if(predictions,
                [](const SamplePrediction& prediction) { return prediction.jpeg_images.empty(); });
  return predictions;
}

}  // namespace headrace
