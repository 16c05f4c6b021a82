#pragma once

#include <optional>

#include "train/checkpoint/checkpoint.hpp"
#include "train/engine/inference.hpp"
#include "train/session.hpp"

namespace headrace {

/// Returns the recipe of a checkpoint of `run_directory`, for use on this host, with `overrides` applied.
ConfigNode make_inference_recipe(const Checkpoint& checkpoint, const std::filesystem::path& run_directory,
                                 const std::vector<std::string>& overrides);

/// Returns the options that read new images as the run read its training set.
SourceOptions make_prediction_source_options(const DataConfig& config, const DatasetMetadata& metadata);

/// Runs a trained model on images in memory. Use it only on the thread that constructed it.
class Predictor {
 public:
  /// `recipe` is from `make_inference_recipe`. Throws InputError.
  Predictor(const Checkpoint& checkpoint, const ConfigNode& recipe);

  /// Calls `on_batch` with the predictions for each batch of `images`, which messages number from
  /// `first_index`. Throws InputError.
  void predict_images(std::vector<StoredImage> images, int64_t first_index,
                      const std::function<void(const PredictionBatch&)>& on_batch);

  PredictionType get_prediction_type() const { return recipe_.engine.task.prediction_type; }
  const std::vector<std::string>& get_class_names() const { return data_.metadata.class_names; }
  int get_channel_count() const { return data_.metadata.channel_count; }
  const Thresholds& thresholds() const { return thresholds_; }

 private:
  Recipe recipe_;
  Datasets data_;
  RankContext rank_;
  Session session_;
  Thresholds thresholds_;
};

}  // namespace headrace
