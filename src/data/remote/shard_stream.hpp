#pragma once

#include <atomic>
#include <memory>

#include "data/remote/remote_file.hpp"

namespace headrace::remote {

/// Reads shards that do not all fit in the cache. It is thread-safe, and a forked process may use it.
class ShardStream {
 public:
  struct Shard {
    RemoteFile file;
    bool is_compressed = false;
    uint64_t uncompressed_bytes = 0;
  };

  ShardStream(std::shared_ptr<const Client> client, std::vector<Shard> shards);
  ShardStream(const ShardStream&) = delete;
  ShardStream& operator=(const ShardStream&) = delete;
  ~ShardStream();

  /// Downloads a shard in the background, after those of earlier calls. The cache holds it until the result
  /// is destroyed, which must be before this object is.
  std::shared_ptr<void> prefetch_shard(int64_t shard_index) const;
  /// Reads from the uncompressed shard. It waits for a prefetched shard, and requests only this range of any
  /// other shard that is not cached or compressed. Throws Error.
  void read_range(int64_t shard_index, uint64_t offset, std::span<uint8_t> output) const;

 private:
  class Download;
  struct ProcessState;

  ProcessState& get_process_state() const;
  std::shared_ptr<Download> find_download(int64_t shard_index, bool starts_if_missing) const;

  std::shared_ptr<const Client> client_;
  std::vector<Shard> shards_;
  mutable std::atomic<ProcessState*> process_state_;
};

}  // namespace headrace::remote
