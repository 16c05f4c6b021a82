#pragma once

#include "data/sources/records/shard_discovery.hpp"
#include "data/sources/source.hpp"
#include "data/sources/source_options.hpp"

namespace headrace::tables {

/// Returns whether `path` is a Parquet file, a pattern of such files, or a directory of them without images.
bool probe_parquet(const std::filesystem::path& path, const SourceOptions& options);

/// Opens Parquet files with embedded images, as Hugging Face's `datasets` writes them. Throws InputError, or
/// Error if they cannot be converted into the cache directory.
SourcePtr open_parquet(const std::filesystem::path& path, const SourceOptions& options);

/// Returns the files that `open_parquet` reads. Throws InputError.
records::ShardSet find_parquet_files(const std::filesystem::path& path, const SourceOptions& options);

}  // namespace headrace::tables
