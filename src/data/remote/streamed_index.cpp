#include "data/remote/streamed_index.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/hash.hpp"
#include "data/cache/cache_entry.hpp"
#include "data/remote/shard_stream.hpp"
#include "data/remote/transfer_progress.hpp"

namespace headrace::remote {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using records::Shard;

constexpr uint64_t index_format_version = 1;
// The cache must fit the previous, the current and the next block of shards, and a validation set's shards.
constexpr uint64_t blocks_per_cache = 4;

std::vector<std::string_view> list_strings(const StringTable& table) {
  std::vector<std::string_view> strings(table.size());
  for (int64_t index = 0; index < table.size(); ++index) strings[index] = table[index];
  return strings;
}

std::string serialize_shard(const Shard& shard, bool is_compressed) {
  json record_boxes = json::array();
  for (const records::RecordBoxes& record : shard.boxes) {
    json boxes = json::array();
    for (const Box& box : record.boxes)
      boxes.push_back({box.left, box.top, box.right, box.bottom, box.label, box.is_crowd, box.is_difficult});
    record_boxes.push_back({{"boxes", boxes}, {"class_names", record.class_names}});
  }
  std::string bytes;
  json::to_msgpack({{"format", shard.shard_format->name},
                    {"is_compressed", is_compressed},
                    {"size_bytes", shard.size_bytes},
                    {"hash", shard.hash},
                    {"record_offsets", shard.record_offsets},
                    {"record_sizes", shard.record_sizes},
                    {"record_names", list_strings(shard.record_names)},
                    {"labels", shard.labels},
                    {"boxes", record_boxes},
                    {"texts", list_strings(shard.texts)},
                    {"target_hashes", shard.target_hashes}},
                   bytes);
  return bytes;
}

// Returns false if the file is missing or corrupt.
bool read_shard_index(const fs::path& path, Shard& shard, bool& is_compressed) try {
  if (!fs::exists(path)) return false;
  const json stored = json::from_msgpack(read_file(path));
  shard = {.shard_format = stored.at("format") == records::tfrecord_format.name ? &records::tfrecord_format
                                                                                : &records::webdataset_format,
           .size_bytes = stored.at("size_bytes"),
           .hash = stored.at("hash"),
           .record_offsets = stored.at("record_offsets"),
           .record_sizes = stored.at("record_sizes"),
           .labels = stored.at("labels"),
           .target_hashes = stored.at("target_hashes")};
  is_compressed = stored.at("is_compressed");
  for (const json& name : stored.at("record_names")) shard.record_names.add(name.get<std::string>());
  for (const json& text : stored.at("texts")) shard.texts.add(text.get<std::string>());
  for (const json& record : stored.at("boxes")) {
    records::RecordBoxes& boxes = shard.boxes.emplace_back();
    record.at("class_names").get_to(boxes.class_names);
    for (const json& box : record.at("boxes"))
      boxes.boxes.push_back({box.at(0), box.at(1), box.at(2), box.at(3), box.at(4), 1, box.at(5), box.at(6)});
  }
  return true;
} catch (const json::exception&) {
  return false;
}

// Returns a hash of everything besides a shard that its index depends on.
uint64_t hash_index_options(const records::ShardIndex& index, const SourceOptions& options) {
  const TargetFields fields = index.schema.fields();
  std::string bytes;
  json::to_msgpack({index_format_version, index.keys, options.records.keys, options.records.first_label,
                    fields.has_label, fields.has_boxes, fields.has_text},
                   bytes);
  return Hasher().add(as_bytes(bytes)).value();
}

// Returns how many shards of `shard_bytes` a block may have.
int64_t count_fitting_shards(const RemoteFile& file, uint64_t shard_bytes) {
  const uint64_t count = get_cache_limit() / blocks_per_cache / std::max<uint64_t>(shard_bytes, 1);
  if (count == 0) {
    fail_input(
        "the dataset exceeds the cache limit of {}, and streaming its shard {} needs {}; raise "
        "HEADRACE_CACHE_GB, or write smaller shards",
        format_byte_count(get_cache_limit()), file.url.location,
        format_byte_count(blocks_per_cache * shard_bytes));
  }
  return static_cast<int64_t>(count);
}

class StreamIndexer {
 public:
  StreamIndexer(const Listing& listing, const std::vector<fs::path>& local_paths)
      : client_(listing.client()) {
    for (const fs::path& path : local_paths) {
      const RemoteFile& file = listing.get_file(path);
      shards_.push_back({file});
      total_bytes_ += file.size_bytes;
      thread_count_ = std::min(thread_count_, count_fitting_shards(file, estimate_cached_bytes(file)) * 2);
    }
  }

  records::ShardIndex index_shards(const SourceOptions& options) {
    records::ShardIndex index = records::infer_schema(
        std::ssize(shards_), options,
        [&](int64_t shard_index, const CacheHold& hold) { return fetch_shard(shard_index, hold, {}); });
    const std::string& first_location = shards_.front().file.url.location;
    const fs::path entry = get_entry_path(
        cache_kind::shard_index, first_location,
        Hasher().add(as_bytes(first_location)).add(hash_index_options(index, options)).value());
    index.hold = std::make_shared<CacheHold>();
    index.hold->add_entry(entry);
    fs::create_directory(entry);
    index.shards.resize(shards_.size());
    TransferProgress progress("indexing " + fs::path(first_location).parent_path().string(), total_bytes_);
    run_parallel_downloads(std::ssize(shards_), static_cast<int>(thread_count_), [&](int64_t shard_index) {
      load_or_scan_shard(shard_index, entry, options, progress, index);
    });
    attach_stream(index);
    return index;
  }

 private:
  records::ShardFile fetch_shard(int64_t shard_index, const CacheHold& hold,
                                 const std::function<void(uint64_t)>& on_progress) const {
    const RemoteFile& file = shards_[shard_index].file;
    return {file.url.location,
            download_file(*client_, file, hold, estimate_cached_bytes(file) - file.size_bytes, on_progress)};
  }

  void load_or_scan_shard(int64_t shard_index, const fs::path& entry, const SourceOptions& options,
                          TransferProgress& progress, records::ShardIndex& index) {
    ShardStream::Shard& remote_shard = shards_[shard_index];
    Shard& shard = index.shards[shard_index];
    const fs::path directory = entry / fmt::format("{:016x}", remote_shard.file.compute_hash());
    // Another rank of this node may be scanning the shard.
    const CacheEntryLock lock(directory, report_transfer_activity);
    if (read_shard_index(directory / "index", shard, remote_shard.is_compressed)) {
      progress.add_bytes(remote_shard.file.size_bytes);
    } else {
      const CacheHold hold;
      const records::ShardFile file =
          fetch_shard(shard_index, hold, std::bind_front(&TransferProgress::add_bytes, &progress));
      shard = records::index_shard(file, index.schema, options.records.first_label, hold);
      remote_shard.is_compressed = shard.uncompressed_path != file.path;
      write_file(directory / "index", serialize_shard(shard, remote_shard.is_compressed));
    }
    shard.path = remote_shard.file.url.location;
    remote_shard.uncompressed_bytes = shard.size_bytes;
  }

  void attach_stream(records::ShardIndex& index) const {
    const auto stream = std::make_shared<const ShardStream>(client_, shards_);
    index.streaming.max_shards_per_block = INT64_MAX;
    index.streaming.prefetch_shard = std::bind_front(&ShardStream::prefetch_shard, stream);
    for (int64_t shard_index = 0; shard_index < std::ssize(shards_); ++shard_index) {
      const auto& [file, is_compressed, uncompressed_bytes] = shards_[shard_index];
      index.streaming.max_shards_per_block =
          std::min(index.streaming.max_shards_per_block,
                   count_fitting_shards(file, file.size_bytes + (is_compressed ? uncompressed_bytes : 0)));
      index.shards[shard_index].read_streamed_range =
          std::bind_front(&ShardStream::read_range, stream, shard_index);
    }
  }

  std::shared_ptr<const Client> client_;
  std::vector<ShardStream::Shard> shards_;
  uint64_t total_bytes_ = 0;
  int64_t thread_count_ = max_parallel_download_count;
};

}  // namespace

uint64_t estimate_cached_bytes(const RemoteFile& file) {
  const fs::path name = file.url.location;
  const bool is_copied = records::has_compression_extension(name.native()) || name.extension() == ".parquet";
  return file.size_bytes * (is_copied ? 2 : 1);
}

records::ShardIndex index_streamed_shards(const Listing& listing, const std::vector<fs::path>& local_paths,
                                          const SourceOptions& options) {
  return StreamIndexer(listing, local_paths).index_shards(options);
}

}  // namespace headrace::remote
