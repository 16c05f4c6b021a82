#pragma once

#include <filesystem>
#include "data/sources/source.hpp"
#include "data/sources/source_options.hpp"

namespace headrace {

/// Returns whether a `.gt.txt` file is among the first 1000 entries under `directory`.
bool has_transcriptions(const std::filesystem::path& directory);

/// Returns whether `path` is a directory to read as `X.gt.txt` files.
bool probe_text_directory(const std::filesystem::path& path, const SourceOptions& options);

/// Opens a directory in which `X.gt.txt` is next to each image `X.png`, `X.nrm.png` or `X.bin.png`.
SourcePtr open_text_directory(const std::filesystem::path& path, const SourceOptions& options);

}  // namespace headrace
