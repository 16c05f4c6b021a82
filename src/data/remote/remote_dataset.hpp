#pragma once

#include <filesystem>

#include "data/sources/source.hpp"
#include "data/sources/source_options.hpp"

namespace headrace::remote {

/// Opens the shards, the Parquet files or the pack at `url`, through the cache directory. `open_local_path`
/// opens the downloaded files. Throws InputError or Error.
SourcePtr open_remote_dataset(const std::string& url, const SourceOptions& options,
                              SourcePtr (*open_local_path)(const std::filesystem::path&,
                                                           const SourceOptions&));

}  // namespace headrace::remote
