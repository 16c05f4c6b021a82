#include "data/remote/shard_stream.hpp"

#include <unistd.h>

#include <deque>
#include <future>
#include <unordered_map>
#include <utility>

#include "core/error.hpp"
#include "core/interrupt_scope.hpp"
#include "data/cache/decompression_cache.hpp"
#include "data/sources/common/file_range.hpp"

namespace headrace::remote {
namespace {

namespace fs = std::filesystem;
using PathFuture = std::shared_future<fs::path>;

void wait_interruptibly(const PathFuture& future) {
  while (future.wait_for(InterruptScope::poll_interval) != std::future_status::ready) InterruptScope::poll();
}

void read_cached_range(const fs::path& path, uint64_t offset, std::span<uint8_t> output) try {
  read_file_range(InputFile(path.c_str()), offset, output);
} catch (const InputError& error) {
  fail("a file in the cache was removed or modified while it was in use: {}", error.what());
}

}  // namespace

// Downloads and decompresses one shard on its own thread, and holds the result. The destructor cancels it.
class ShardStream::Download {
 public:
  // It starts when `predecessor` has ended, if that is valid.
  Download(const Client& client, const Shard& shard, PathFuture predecessor)
      : path_(std::async(std::launch::async, [&, predecessor = std::move(predecessor)]() mutable {
          const InterruptScope scope([this] {
            if (is_canceled_) fail("the download was canceled");
          });
          // Releasing the predecessor keeps the futures from forming an unbounded chain.
          if (predecessor.valid()) wait_interruptibly(std::exchange(predecessor, {}));
          const fs::path path =
              download_file(client, shard.file, hold_, shard.is_compressed ? shard.uncompressed_bytes : 0);
          return shard.is_compressed ? decompress_to_cache(path, hold_).path : path;
        })) {}
  Download(const Download&) = delete;
  Download& operator=(const Download&) = delete;
  ~Download() {
    is_canceled_ = true;
    path_.wait();
  }

  const PathFuture& path() const { return path_; }

 private:
  CacheHold hold_;
  std::atomic<bool> is_canceled_ = false;
  PathFuture path_;
};

struct ShardStream::ProcessState {
  pid_t pid = getpid();
  std::mutex mutex;
  std::unordered_map<int64_t, std::weak_ptr<Download>> downloads;
  std::deque<PathFuture> latest_downloads;
};

ShardStream::ShardStream(std::shared_ptr<const Client> client, std::vector<Shard> shards)
    : client_(std::move(client)), shards_(std::move(shards)), process_state_(new ProcessState) {}

ShardStream::~ShardStream() {
  if (process_state_.load()->pid == getpid()) delete process_state_;
}

// A forked process leaks its parent's state, whose threads it does not have.
ShardStream::ProcessState& ShardStream::get_process_state() const {
  ProcessState* state = process_state_;
  if (state->pid == getpid()) return *state;
  auto new_state = std::make_unique<ProcessState>();
  return process_state_.compare_exchange_strong(state, new_state.get()) ? *new_state.release() : *state;
}

std::shared_ptr<ShardStream::Download> ShardStream::find_download(int64_t shard_index,
                                                                  bool starts_if_missing) const {
  ProcessState& state = get_process_state();
  const std::lock_guard lock(state.mutex);
  std::shared_ptr<Download> download = state.downloads[shard_index].lock();
  if (download || !starts_if_missing) return download;
  PathFuture predecessor;
  if (state.latest_downloads.size() == max_parallel_download_count) {
    predecessor = std::move(state.latest_downloads.front());
    state.latest_downloads.pop_front();
  }
  download = std::make_shared<Download>(*client_, shards_[shard_index], std::move(predecessor));
  state.latest_downloads.push_back(download->path());
  state.downloads[shard_index] = download;
  return download;
}

std::shared_ptr<void> ShardStream::prefetch_shard(int64_t shard_index) const {
  return find_download(shard_index, /*starts_if_missing=*/true);
}

void ShardStream::read_range(int64_t shard_index, uint64_t offset, std::span<uint8_t> output) const {
  const Shard& shard = shards_[shard_index];
  if (const std::shared_ptr<Download> download = find_download(shard_index, shard.is_compressed)) {
    const PathFuture path = download->path();
    wait_interruptibly(path);
    read_cached_range(path.get(), offset, output);
    return;
  }
  const CacheHold hold;
  hold.add_entry(shard.file.get_cache_entry());
  const fs::path path = shard.file.get_cached_path();
  fs::exists(path) ? read_cached_range(path, offset, output)
                   : read_remote_range(*client_, shard.file, offset, output);
}

}  // namespace headrace::remote
