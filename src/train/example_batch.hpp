#pragma once

#include "train/config/data_config.hpp"

namespace headrace {

/// Implements `RunInfo::load_example_batch`. Throws InputError.
std::pair<Batch, std::vector<int64_t>> load_example_batch(const SourcePtr& training_set,
                                                          const DataConfig& config,
                                                          const std::vector<int64_t>& indices,
                                                          const LoaderOptions& batch_format);

}  // namespace headrace
