#pragma once

#include <filesystem>

#include "data/sources/source.hpp"
#include "data/sources/source_options.hpp"

// Every function in this file throws InputError for invalid input.

namespace headrace {

/// Returns whether `path` is a directory layout or a list of images with mask files. If masks are required,
/// it also accepts COCO and LabelMe annotations.
bool is_mask_dataset(const std::filesystem::path& path, const SourceOptions& options);

SourcePtr open_mask_dataset(const std::filesystem::path& path, const SourceOptions& options);

/// Opens the images of all splits of a segmentation dataset, without its mask files. Returns null if
/// `directory` has no such layout.
SourcePtr open_images_without_masks(const std::filesystem::path& directory);

/// Creates a source from `images` and the encoded `masks` of the same samples, which are embedded in the
/// dataset at `path`.
SourcePtr make_mask_source(const std::filesystem::path& path, SourcePtr images, SourcePtr masks,
                           const SourceOptions& options);

}  // namespace headrace
