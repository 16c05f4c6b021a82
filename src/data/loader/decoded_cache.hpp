#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "core/file_io.hpp"
#include "core/page_buffer.hpp"
#include "image/pixels.hpp"

namespace headrace {

/// A host cache of fully decoded images, which grows until it reaches its byte budget. It never evicts,
/// because with shuffling every sample is equally likely to be read next. It is thread-safe and lock-free.
///
/// For an image that does not fit, it stores the file's seek index (see `Decoder::build_index`). An index
/// saves about 40 times as much decoding time per byte as pixels do, so pixels leave room for all indices.
class DecodedCache {
 public:
  /// If `capacity_bytes` is not set, all such caches in the process share a budget of
  /// `default_cache_fraction` of one rank's available memory.
  DecodedCache(int64_t key_count, int64_t sample_count, std::optional<int64_t> capacity_bytes,
               int local_rank_count);
  DecodedCache(const DecodedCache&) = delete;
  DecodedCache& operator=(const DecodedCache&) = delete;
  ~DecodedCache();

  /// Returns the cached image, or null on a cache miss.
  const ImageView* find(int64_t key) const;
  /// Returns storage for an image, which the caller then passes to `fill_entry`. Returns null if the image
  /// exceeds the remaining budget, or if `key` was reserved before. `indexable_file_bytes` is the size of the
  /// image's file if that can be indexed.
  void* reserve_entry(int64_t key, Size size, int pixel_bytes, size_t indexable_file_bytes = 0);
  /// Copies `pixels` into `storage`, publishes the entry, and returns the cached view.
  const ImageView* fill_entry(int64_t key, void* storage, const ImageView& pixels);
  /// Returns the index under `key` if it was built for the contents of `file`, and otherwise an empty span.
  ByteSpan find_seek_index(int64_t key, ByteSpan file) const;
  /// Stores and returns the result of `build_index`. Returns an empty span if that is empty or exceeds the
  /// budget, or if `key` was added before.
  ByteSpan add_seek_index(int64_t key, ByteSpan file,
                          const std::function<std::vector<uint8_t>()>& build_index);
  int64_t used_bytes() const { return used_bytes_; }

 private:
  struct Block;

  std::atomic_ref<const ImageView*> get_entry(int64_t key) const;
  bool try_claim_key(int64_t key);
  /// Returns null unless `spare_bytes` of the budget would remain.
  void* try_allocate_entry(int64_t data_bytes, int64_t spare_bytes);
  void* allocate_storage(int64_t size_bytes);

  int64_t sample_count_;
  std::atomic<int64_t> indexable_file_count_ = 0;
  std::atomic<int64_t> indexable_total_bytes_ = 0;
  bool uses_shared_budget_;
  int64_t budget_bytes_;
  PageBuffer entries_;
  /// Blocks are mapped as the cache grows, because some hosts limit even untouched address space.
  std::atomic<Block*> newest_block_ = nullptr;
  std::atomic<int64_t> used_bytes_ = 0;
};

}  // namespace headrace
