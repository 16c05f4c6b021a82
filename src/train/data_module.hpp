#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "train/config/data_config.hpp"

namespace headrace {

/// Identifies the contents of a dataset, independently of its path.
struct DatasetFingerprint {
  int64_t sample_count = 0;
  uint64_t source_hash = 0;
  /// Hashes of the pixels of a few images, which detect different images with the same file names. The hash
  /// of a corrupt image is 0.
  std::vector<uint64_t> pixel_hashes;
  /// Hashes of the pixels and masks of further samples, for the same purpose. Empty in older checkpoints.
  std::vector<uint64_t> sample_hashes;
  /// `Source::hash_storage` of every sample, combined by index modulo the number of buckets. Empty in older
  /// checkpoints.
  std::vector<uint32_t> storage_hashes;
  std::string storage_kind;
};

/// The properties of the datasets that a run stores in its checkpoints.
struct DatasetMetadata {
  DatasetFingerprint train;
  DatasetFingerprint val;
  TargetFields fields;
  int channel_count = 3;
  std::vector<std::string> class_names;
  std::vector<int64_t> class_ids;
  std::string inferred_options;          ///< The training set's `Source::get_inferred_options`, as YAML.
  std::vector<std::string> split_names;  ///< The evaluation splits under the training set's path.
  Size view_size{224, 224};              ///< The size of one training sample's first view.
  int view_channel_count = 0;            ///< The channels of that view; 0 means `channel_count`.
};

/// Returns a description of the first difference, such as "data.train has 90 samples, but 100
/// `expected_location`", or an empty string if the datasets match.
std::string describe_data_difference(const DatasetMetadata& actual, const DatasetMetadata& expected,
                                     std::string_view expected_location);

/// Returns a message that lists `metadata.inferred_options` as overrides, or an empty string if there are
/// none.
std::string describe_inferred_options(const DatasetMetadata& metadata);

/// Returns the number of storage buckets that differ, which is a lower bound on the changed files.
int64_t count_changed_files(const DatasetFingerprint& first, const DatasetFingerprint& second);

struct Datasets {
  SourcePtr train;  ///< Null if an evaluation does not need it.
  SourcePtr val;    ///< Null if there is no validation set.
  DatasetMetadata metadata;
};

/// Returns whether `val_fraction` supplies the validation set. `split_names` are those under the training
/// set's path.
bool is_held_out(const DataConfig& config, const std::vector<std::string>& split_names);

// The following functions throw InputError.

/// Opens the training set, without the samples that `val_fraction` holds out, and restricted to `limit`.
/// `stored_options` is the `DatasetMetadata::inferred_options` of an existing run, which replace inference.
SourcePtr open_training_set(const DataConfig& config, const std::string& stored_options = "");
/// Opens the "val" or "test" split with the training set's classes. Returns null if the split has no path and
/// the training set's path does not contain it.
SourcePtr open_evaluation_set(const DataConfig& config, std::string_view split,
                              const DatasetMetadata& training_metadata);
DatasetFingerprint compute_dataset_fingerprint(const SourcePtr& source);
DatasetMetadata collect_dataset_metadata(const SourcePtr& training_set);
Datasets open_datasets(const DataConfig& config, const std::string& stored_options);
/// Rejects a split that `find_unlearnable_cause` finds a cause for, unless `data.precheck` is false.
void reject_unlearnable_data(const DataConfig& config, const Datasets& datasets);

/// Stores the shape of the first view of the first readable sample in `metadata`. Errors are ignored, since
/// the run's loader reports them.
void measure_view_shape(const SourcePtr& training_set, const DataConfig& config, DatasetMetadata& metadata);

}  // namespace headrace
