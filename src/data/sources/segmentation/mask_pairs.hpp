#pragma once

#include "data/sources/common/directory_scan.hpp"
#include "data/sources/segmentation/mask_layout.hpp"

// Pairs images with their mask files. Every function in this file throws InputError for invalid input.

namespace headrace {

struct ImageMaskPairs {
  StringTable images;
  StringTable masks;
  std::vector<std::string> warnings;
  std::vector<std::string> splits;  ///< The value of `Source::get_splits`.
};

/// Pairs files by name. The paths are relative to the split's image directory and mask directory.
ImageMaskPairs pair_files(const MaskSplit& split);

/// Returns whether `path` is a text file with an image path and a mask path in each row.
bool is_pair_list(const std::filesystem::path& path, const SourceOptions& options);
/// Reads such a list. The paths are absolute.
ImageMaskPairs read_pair_list(const std::filesystem::path& path, const SourceOptions& options);

}  // namespace headrace
