#pragma once

#include <filesystem>

#include "data/sources/array_source.hpp"
#include "data/sources/file_source.hpp"
#include "data/sources/source.hpp"
#include "data/sources/source_options.hpp"
#include "data/sources/subset_source.hpp"

namespace headrace {

// Every function in this file throws InputError for invalid input.

/// Returns "auto" and the name of each dataset format.
const std::vector<std::string>& get_source_formats();

/// Opens a dataset in any supported format. For example, `path` may be a directory of class directories or of
/// unlabeled images, a `path label` list, an IDX images file (next to its labels file), a CIFAR binary file
/// or its directory, a pack, or a URL. It is an error if the dataset lacks one of `options.required_fields`.
SourcePtr open_source(const std::filesystem::path& path, const SourceOptions& options = {});

/// Opens the images of a dataset or of a directory tree for prediction. They need not have any target.
SourcePtr open_images(const std::filesystem::path& path, const SourceOptions& options);

}  // namespace headrace
