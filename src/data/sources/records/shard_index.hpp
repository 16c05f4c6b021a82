#pragma once

#include "data/cache/eviction.hpp"
#include "data/sources/common/directory_scan.hpp"
#include "data/sources/records/shard_discovery.hpp"
#include "data/sources/records/targets.hpp"
#include "data/sources/shard_layout.hpp"
#include "data/sources/source_options.hpp"
#include "image/buffer.hpp"

namespace headrace::records {

/// The index that one scan of a shard produces. No file stays open.
struct Shard {
  /// Returns the name that identifies a record in messages.
  std::string get_record_name(int64_t record_index) const;
  /// Reads a record into `buffer`, verifies its checksum, and returns its features. Throws InputError without
  /// a file location.
  Features read_record(int64_t record_index, Buffer& buffer) const;

  const ShardFormat* shard_format = nullptr;
  std::string path;
  std::string uncompressed_path;  ///< The shard itself, or its decompressed copy.
  uint64_t size_bytes = 0;        ///< The size of the file at `uncompressed_path`.
  uint64_t hash = 0;
  std::vector<uint64_t> record_offsets;
  std::vector<uint32_t> record_sizes;
  StringTable record_names;  ///< The sample names of a tar; empty for TFRecord.

  // The targets that a source must provide without reading an image. A corrupt record has placeholder values,
  // and fails when it is read.
  std::vector<int64_t> labels;
  std::vector<RecordBoxes> boxes;
  StringTable texts;
  /// The result of `hash_targets` for each record. Empty if no labels, boxes or texts are read.
  std::vector<uint32_t> target_hashes;

  /// If set, it reads from the shard instead of the file at `uncompressed_path`.
  std::function<void(uint64_t offset, std::span<uint8_t> output)> read_streamed_range;
};

/// The schema and the record index of all shards of a dataset.
struct ShardIndex {
  Schema schema;
  std::vector<Shard> shards;
  std::set<std::string> keys;       ///< The feature keys of the first few records.
  std::shared_ptr<CacheHold> hold;  ///< Holds the decompressed shards, or their stored index.
  ShardStreaming streaming;
};

/// Returns a hash of the features that the label, the boxes or the text of `record` are read from.
uint32_t hash_targets(const Features& record, const Schema& schema);

struct ShardFile {
  std::string name;  ///< Identifies the shard in messages.
  std::filesystem::path path;
};

/// Returns an index without shards, from the first records. `get_file` adds what the shard needs to `hold`.
/// Throws InputError.
ShardIndex infer_schema(int64_t shard_count, const SourceOptions& options,
                        const std::function<ShardFile(int64_t shard_index, const CacheHold& hold)>& get_file);

/// Scans one shard. Throws InputError.
Shard index_shard(const ShardFile& file, const Schema& schema, int64_t first_label, const CacheHold& hold);

/// Scans the shards on several threads, and returns their index. Throws InputError.
ShardIndex index_shards(const std::vector<std::filesystem::path>& files, const SourceOptions& options);

}  // namespace headrace::records
