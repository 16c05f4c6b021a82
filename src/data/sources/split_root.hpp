#pragma once

#include <filesystem>
#include <functional>

#include "data/sources/source.hpp"
#include "data/sources/source_options.hpp"

namespace headrace {

using SourceOpener = std::function<SourcePtr(const std::filesystem::path&, const SourceOptions&)>;

/// Returns whether `path` has one subdirectory for each split, such as train/, valid/ and test/.
bool probe_split_root(const std::filesystem::path& path, const SourceOptions& options);

/// Opens the subdirectory of `options.split` with `open_directory`. Throws InputError.
SourcePtr open_split_root(const std::filesystem::path& path, const SourceOptions& options,
                          const SourceOpener& open_directory);

}  // namespace headrace
