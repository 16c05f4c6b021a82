#pragma once

#include "core/config_node.hpp"
#include "data/loader/loader.hpp"
#include "tasks/dataset_info.hpp"

namespace headrace {

/// The properties of a run that the model and the engine depend on.
struct RunInfo {
  DatasetInfo dataset_info;
  int64_t global_batch_size = 1;
  int64_t batches_per_epoch = 1;  ///< The sampler's steps per epoch, with `drop_last`.
  int64_t epoch_count = 1;        ///< The length of the learning-rate schedule.
  uint64_t seed = 0;
  Device device;
  int thread_count = 1;  ///< The number of intra-op CPU threads.
  Size view_size;        ///< The size of a training view, at which a custom module is probed.
  /// The result of `extract_normalization` for the evaluation view.
  ConfigNode normalization;
  /// Loads the training samples at `indices` with the device, dtype and layout of `options`. Returns the
  /// batch and the row of each index in it. Empty if the command has no training set.
  std::function<std::pair<Batch, std::vector<int64_t>>(const std::vector<int64_t>& indices,
                                                       const LoaderOptions& options)>
      load_example_batch;
};

}  // namespace headrace
