#pragma once

#include <filesystem>
#include "data/sources/source.hpp"
#include "data/sources/source_options.hpp"

namespace headrace {

/// Opens a YOLO, Pascal VOC or COCO dataset. Throws InputError.
SourcePtr open_detection_dataset(const std::filesystem::path& path, const SourceOptions& options);

struct CocoLocation {
  std::filesystem::path json_path;
  std::filesystem::path image_directory;  ///< Empty if the images are near `json_path`.
  std::vector<std::string> splits;
};

/// Returns the JSON file that the COCO format would read for `path`, or nullopt. Throws InputError.
std::optional<CocoLocation> find_coco_file(const std::filesystem::path& path, const SourceOptions& options);

/// Returns whether `path` is a detection dataset. Throws InputError if `options` requires boxes and `path`
/// has none.
bool is_detection_dataset(const std::filesystem::path& path, const SourceOptions& options);

}  // namespace headrace
