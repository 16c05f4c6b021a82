#pragma once

#include <filesystem>
#include "data/sources/source.hpp"
#include "data/sources/source_options.hpp"

namespace headrace::records {

struct ShardIndex;
struct ShardSet;

/// Declares and parses the options in `RecordOptions`.
RecordOptions parse_record_options(Options& options);

/// Opens TFRecord files or WebDataset tars, detected by their contents. `path` is a file, a directory, a
/// glob, a brace expression or a list (see shard_discovery.hpp). Throws InputError.
SourcePtr open_shards(const std::filesystem::path& path, const SourceOptions& options);

/// Returns the source of shards that have been found at `path` and indexed. Throws InputError.
SourcePtr make_shard_source(const std::filesystem::path& path, ShardSet shard_set, ShardIndex index,
                            const SourceOptions& options);

}  // namespace headrace::records
