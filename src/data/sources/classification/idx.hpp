#pragma once

#include <filesystem>
#include "data/sources/source.hpp"
#include "data/sources/source_options.hpp"

namespace headrace {

/// Opens an IDX (MNIST) images file, or a directory of such files. Throws InputError.
SourcePtr open_idx(const std::filesystem::path& path, const SourceOptions& options);

/// Returns the training image files in `directory`, or an empty list if it does not have MNIST's layout.
std::vector<std::filesystem::path> find_idx_training_files(const std::filesystem::path& directory);

}  // namespace headrace
