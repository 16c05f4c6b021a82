#pragma once

#include "train/config/data_config.hpp"

// Opens the datasets and transform functions that a recipe names as Python code. The functions throw
// InputError, or Error with the traceback of that code.

namespace headrace {

/// Loads the code in the views of `recipe`, which must be trusted.
void load_transform_code(const ConfigNode& recipe);
/// Returns the transforms under `views` that name code, in order.
std::vector<ConfigNode*> list_transform_code(ConfigNode& views);

/// Opens the dataset that `code` creates. `options` has the split, and the training set's properties.
SourcePtr open_python_dataset(const CodeReference& code, const DataConfig& config,
                              const SourceOptions& options);

/// Returns a batch of a source that has a CollatedDataset, built in this process.
Batch load_collated_example(const Source& source);

/// Throws unless `source` is null or has raw images, which `command` needs.
void require_raw_images(const SourcePtr& source, std::string_view split, std::string_view command);

}  // namespace headrace
