#include "train/predictor.hpp"

#include <fmt/core.h>

#include "core/url.hpp"
#include "data/sources/common/class_labels.hpp"
#include "data/sources/pixel_format.hpp"
#include "train/checkpoint/stored_code.hpp"

namespace headrace {
namespace {

class MemorySource : public LabeledSource {
 public:
  MemorySource(std::vector<StoredImage> images, int64_t first_index)
      : LabeledSource({}, {}, std::ssize(images)), images_(std::move(images)), first_index_(first_index) {}

  std::string get_sample_name(int64_t index) const override {
    return fmt::format("images[{}]", first_index_ + index);
  }
  Sample read_sample(int64_t index, Buffer& /*buffer*/) const override { return {.image = images_[index]}; }
  uint64_t compute_fingerprint() const override { return hash_labels().value(); }

 private:
  std::vector<StoredImage> images_;
  int64_t first_index_;
};

}  // namespace

ConfigNode make_inference_recipe(const Checkpoint& checkpoint, const std::filesystem::path& run_directory,
                                 const std::vector<std::string>& overrides) {
  ConfigNode recipe = redirect_to_stored_code(checkpoint.recipe, run_directory / "checkpoints");
  recipe.erase("teacher");
  // A run that selected specific GPUs is often evaluated on a different host.
  recipe.erase("devices");
  if (recipe["device"].text != "cpu") recipe.erase("device");
  for (const std::string& assignment : overrides) apply_override(recipe, assignment);
  redact_data_urls(recipe);
  return recipe;
}

SourceOptions make_prediction_source_options(const DataConfig& config, const DatasetMetadata& metadata) {
  SourceOptions options = config.source_options;
  options.format = "auto";
  options.inferred_options = parse_yaml(metadata.inferred_options, "");
  options.annotations_path.clear();  // The annotations file describes only the training set.
  return options;
}

Predictor::Predictor(const Checkpoint& checkpoint, const ConfigNode& recipe)
    : recipe_(recipe),
      data_{.metadata = checkpoint.state.dataset_metadata},
      session_(recipe_, data_, rank_),
      thresholds_(checkpoint.state.latest_metrics, data_.metadata.class_names) {
  session_.model().load_for_inference(checkpoint.tensors);
}

void Predictor::predict_images(std::vector<StoredImage> images, int64_t first_index,
                               const std::function<void(const PredictionBatch&)>& on_batch) {
  if (images.empty()) return;
  const SourcePtr source = apply_pixel_format(std::make_shared<MemorySource>(std::move(images), first_index),
                                              make_prediction_source_options(recipe_.data, data_.metadata));
  predict_batches(session_.model(), *session_.make_prediction_loader(source), on_batch);
}

}  // namespace headrace
