#pragma once

#include "data/sources/detection/coco_parser.hpp"

namespace headrace {

/// Returns the path of each entry of `file.images`, which must not be empty. The images are in
/// `image_directory`, or near `json_path` if that is empty. File names may have different or stale directory
/// prefixes. Throws InputError if no image is found, if two names match one image, or if the names of a
/// held-out split match the training images.
std::vector<std::string> resolve_coco_images(const CocoFile& file, const std::filesystem::path& json_path,
                                             const std::filesystem::path& image_directory);

}  // namespace headrace
