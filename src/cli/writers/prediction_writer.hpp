#pragma once

#include "cli/commands.hpp"
#include "core/file_io.hpp"
#include "train/data_module.hpp"
#include "train/engine/inference.hpp"

namespace headrace {

/// The inputs and options of `headrace predict`. The request must outlive the writer.
struct PredictionRequest {
  const PredictArguments& arguments;
  const DatasetMetadata& dataset_metadata;
  std::vector<SourcePtr> sources;
  std::vector<std::string> input_paths;  ///< The arguments, and the paths of the run's data.
  std::optional<Thresholds> thresholds;

  int64_t count_samples() const;
};

/// Writes the predictions of one kind of task. The factory functions throw InputError for unsupported
/// arguments.
class PredictionWriter {
 public:
  virtual ~PredictionWriter() = default;

  /// Writes a batch from `source`. `index_offset` is the total number of samples in the preceding sources.
  virtual void write(const PredictionBatch& batch, const Source& source, int64_t index_offset) = 0;
  /// Completes the output, and returns a description of its contents.
  virtual std::string finish() = 0;
};

/// Returns a writer of labels or values as CSV, or of embeddings as a .npy file.
std::unique_ptr<PredictionWriter> make_label_writer(const PredictionRequest& request, PredictionType type);
/// Returns a writer of each line's text and confidence as CSV.
std::unique_ptr<PredictionWriter> make_text_writer(const PredictionRequest& request);
/// Returns a writer of boxes as COCO JSON, or as a directory of YOLO label files.
std::unique_ptr<PredictionWriter> make_box_writer(const PredictionRequest& request);
/// Returns a writer of palette PNG masks and overlays to a directory.
std::unique_ptr<PredictionWriter> make_mask_writer(const PredictionRequest& request);

}  // namespace headrace
