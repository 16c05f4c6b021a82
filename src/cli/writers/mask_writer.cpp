#include "cli/writers/output_files.hpp"
#include "core/error.hpp"
#include "data/sample_visualization.hpp"
#include "image/visualization/draw_annotations.hpp"

namespace headrace {
namespace {

class MaskWriter : public PredictionWriter {
 public:
  explicit MaskWriter(const PredictionRequest& request)
      : class_names_(request.dataset_metadata.class_names),
        output_directory_(request.arguments.output_path, request) {}

  void write(const PredictionBatch& batch, const Source& source, int64_t index_offset) override {
    for (size_t i = 0; i < batch.indices.size(); ++i) {
      const int64_t index = batch.indices[i];
      output_directory_.write("masks", index_offset + index, ".png", encode_png(batch.annotations[i].mask));
      RgbImage overlay = load_sample_image(source, index);
      draw_annotation(overlay, batch.annotations[i], class_names_);
      output_directory_.write("overlays", index_offset + index, ".jpg", encode_jpeg(overlay));
    }
  }

  std::string finish() override {
    output_directory_.finish();
    return "class indices in masks/, and overlays/";
  }

 private:
  const std::vector<std::string>& class_names_;
  OutputDirectory output_directory_;
};

}  // namespace

std::unique_ptr<PredictionWriter> make_mask_writer(const PredictionRequest& request) {
  const std::filesystem::path output_path = request.arguments.output_path;
  if (output_path.empty() || output_path.extension() == ".csv" || output_path.extension() == ".npy" ||
      output_path.extension() == ".png")
    fail_input(
        "this run predicts masks, which need an output directory; set --out to a new or empty directory");
  return std::make_unique<MaskWriter>(request);
}

}  // namespace headrace
