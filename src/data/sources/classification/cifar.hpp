#pragma once

#include <filesystem>
#include "data/sources/source.hpp"
#include "data/sources/source_options.hpp"

namespace headrace {

/// Opens a CIFAR binary file, or a directory of such files. Throws InputError.
SourcePtr open_cifar(const std::filesystem::path& path, const SourceOptions& options);

/// Returns the training files in `directory`, or an empty list if it does not have CIFAR's layout.
std::vector<std::filesystem::path> find_cifar_training_files(const std::filesystem::path& directory);

}  // namespace headrace
