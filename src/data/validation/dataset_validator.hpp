#pragma once

#include <functional>
#include <string>
#include <vector>

#include "data/sources/source.hpp"

namespace headrace {

/// The frequency of one class in a split.
struct ClassCount {
  std::string name;
  int64_t sample_count = 0;  ///< The number of samples that contain the class.
  /// The number of its boxes, mask pixels or characters. For class labels, it equals `sample_count`.
  int64_t occurrence_count = 0;
};

/// The result of validating every sample of one dataset split.
struct SplitReport {
  std::string split;
  SourcePtr source;                 ///< Null if the split could not be opened.
  std::vector<std::string> errors;  ///< Each message names its location. Sample errors are sorted by index.
  std::vector<std::string> warnings;
  std::vector<ClassCount> class_counts;  ///< Sorted by label, or by character for text.
  int64_t empty_sample_count = 0;   ///< The number of samples with no box, no text, or only ignored pixels.
  int64_t ignored_pixel_count = 0;  ///< The number of mask pixels without a label.
  /// The size of each image after EXIF orientation, or an empty size if the image is unreadable.
  std::vector<Size> image_sizes;
  std::vector<uint64_t> pixel_hashes;  ///< The hash of each image's decoded pixels.
};

struct ValidationOptions {
  int thread_count = 0;      ///< 0 selects all usable cores.
  int mask_class_count = 0;  ///< The number of classes to report for masks that have no class names.
  /// Called periodically on the caller's thread, with the number of processed samples and the total.
  std::function<void(int64_t, int64_t)> on_progress;
};

/// Opens a split with `open_dataset` and decodes all of its samples. Invalid input is recorded in the report,
/// not thrown. If `open_dataset` returns null, the report has a null source and no error.
SplitReport validate_split(std::string split, const std::function<SourcePtr()>& open_dataset,
                           const ValidationOptions& options = {});

/// An image of a held-out split whose pixels are identical to those of an image in an earlier split.
struct CrossSplitDuplicate {
  std::string first_split;
  std::string first_sample_name;
  std::string second_split;
  std::string second_sample_name;
};

/// The results of all splits of a dataset, and the duplicates between them.
struct ValidationReport {
  /// The training split must be first in `split_reports`.
  explicit ValidationReport(std::vector<SplitReport> split_reports);

  /// Returns the number of errors, including cross-split duplicates.
  int64_t count_errors() const;
  std::string format_text() const;
  /// Returns the report as one JSON object on one line.
  std::string format_json() const;

  std::vector<SplitReport> splits;
  std::vector<CrossSplitDuplicate> duplicates;
};

}  // namespace headrace
