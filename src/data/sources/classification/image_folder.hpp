#pragma once

#include <filesystem>
#include "data/sources/source.hpp"
#include "data/sources/source_options.hpp"

namespace headrace {

/// Returns whether `path` is a directory whose subdirectories, if it has any, can be classes.
bool probe_image_directory(const std::filesystem::path& path, const SourceOptions& options);

/// Opens a directory in torchvision's ImageFolder layout, or one of unlabeled images. Throws InputError.
SourcePtr open_image_directory(const std::filesystem::path& path, const SourceOptions& options);

/// Opens all images under `directory`, recursively, as a source without labels.
SourcePtr open_unlabeled_images(const std::filesystem::path& directory);

}  // namespace headrace
