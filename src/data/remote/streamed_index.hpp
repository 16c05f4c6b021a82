#pragma once

#include "data/remote/listing.hpp"
#include "data/sources/records/shard_index.hpp"

namespace headrace::remote {

/// Estimates the size of `file` together with its decompressed or converted copy, if it needs one.
uint64_t estimate_cached_bytes(const RemoteFile& file);

/// Indexes shards that do not fit in the cache together. Each passes through the cache once, and the cache
/// keeps its index. The result reads the records from a `ShardStream`. Throws InputError or Error.
records::ShardIndex index_streamed_shards(const Listing& listing,
                                          const std::vector<std::filesystem::path>& local_paths,
                                          const SourceOptions& options);

}  // namespace headrace::remote
