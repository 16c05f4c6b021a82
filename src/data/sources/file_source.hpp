#pragma once

#include <filesystem>
#include "data/sources/common/directory_scan.hpp"
#include "data/sources/source.hpp"

namespace headrace {

/// Creates a source from image file paths. `labels` is empty, or has one label per path.
SourcePtr make_file_source(const std::vector<std::string>& paths, std::vector<int64_t> labels);

/// Creates a source from the image files at `paths`. Relative paths are relative to `root`.
SourcePtr make_file_source(const std::filesystem::path& root, StringTable paths, std::vector<int64_t> labels,
                           std::vector<std::string> class_names, std::vector<std::string> warnings = {});

}  // namespace headrace
