#include "train/engine/cpu_allocator.hpp"

#include <c10/core/CPUAllocator.h>
#include <pthread.h>
#include <sys/mman.h>

#include <bit>
#include <cstdlib>
#include <map>
#include <mutex>
#include <vector>

#include "core/system_resources.hpp"

namespace headrace {
namespace {

/// Caches freed blocks by size class, up to twice the peak allocation. malloc unmaps large blocks, so every
/// step would otherwise page-fault on all its activations.
class BlockCache {
 public:
  static constexpr size_t min_block_bytes = size_t{1} << 16;

  static BlockCache& get_instance() {
    // Never destroyed, since tensors may outlive any static object.
    static auto* cache = [] {
      // The workers of a Python dataset are forked while other threads may be freeing tensors.
      const auto unlock = [] { get_instance().mutex_.unlock(); };
      pthread_atfork([] { get_instance().mutex_.lock(); }, unlock, unlock);
      return new BlockCache;
    }();
    return *cache;
  }

  /// Rounds up to a size class. There are eight classes between consecutive powers of two.
  static size_t round_to_size_class(size_t size_bytes) {
    const size_t granularity_bytes = std::bit_floor(size_bytes) / 8;
    return (size_bytes + granularity_bytes - 1) / granularity_bytes * granularity_bytes;
  }

  /// Returns a block of at least `block_bytes`, and sets `block_bytes` to its actual size.
  void* acquire_block(size_t& block_bytes) {
    const std::lock_guard lock(mutex_);
    auto it = free_blocks_.lower_bound(block_bytes);
    const auto is_size_acceptable = [&] {
      return it != free_blocks_.end() && it->first <= block_bytes * max_oversize_factor_;
    };
    while (is_size_acceptable() && it->second.empty()) ++it;
    void* block = nullptr;
    if (is_size_acceptable()) {
      block_bytes = it->first;
      block = it->second.back();
      it->second.pop_back();
      cached_bytes_ -= block_bytes;
    } else {
      if (allocated_bytes_ + cached_bytes_ + block_bytes >
          2 * std::max(peak_allocated_bytes_, allocated_bytes_ + block_bytes))
        unmap_free_blocks();
      block = mmap(nullptr, block_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (block == MAP_FAILED) throw std::bad_alloc();
      madvise(block, block_bytes, MADV_HUGEPAGE);
    }
    allocated_bytes_ += block_bytes;
    peak_allocated_bytes_ = std::max(peak_allocated_bytes_, allocated_bytes_);
    return block;
  }

  void release_block(void* block, size_t block_bytes) {
    const std::lock_guard lock(mutex_);
    free_blocks_[block_bytes].push_back(block);
    allocated_bytes_ -= block_bytes;
    cached_bytes_ += block_bytes;
  }

 private:
  void unmap_free_blocks() {
    for (auto& [block_bytes, blocks] : free_blocks_) {
      for (void* block : blocks) munmap(block, block_bytes);
      blocks.clear();
    }
    cached_bytes_ = 0;
    // Batches have too many shapes to cache blocks for each, so let small requests reuse larger blocks.
    max_oversize_factor_ = 4;
  }

  std::mutex mutex_;
  std::map<size_t, std::vector<void*>> free_blocks_;
  size_t max_oversize_factor_ = 1;  ///< The maximum ratio of block size to requested size.
  size_t allocated_bytes_ = 0;
  size_t cached_bytes_ = 0;
  size_t peak_allocated_bytes_ = 0;
};

/// Stores each block's size in a header, since oneDNN frees memory by address only.
class CachingAllocator : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t size_bytes) override {
    const size_t required_bytes = (size_bytes + 2 * header_bytes - 1) / header_bytes * header_bytes;
    const bool is_cacheable = required_bytes >= BlockCache::min_block_bytes;
    size_t block_bytes = is_cacheable ? BlockCache::round_to_size_class(required_bytes) : required_bytes;
    void* block = is_cacheable ? BlockCache::get_instance().acquire_block(block_bytes)
                               : std::aligned_alloc(header_bytes, block_bytes);
    if (block == nullptr) throw std::bad_alloc();
    *static_cast<size_t*>(block) = block_bytes;
    void* data = static_cast<char*>(block) + header_bytes;
    return {data, data, deallocate, c10::Device(c10::kCPU)};
  }

  c10::DeleterFnPtr raw_deleter() const override { return deallocate; }
  void copy_data(void* destination, const void* source, size_t size_bytes) const override {
    default_copy_data(destination, source, size_bytes);
  }

 private:
  static constexpr size_t header_bytes = 64;

  static void deallocate(void* data) {
    if (data == nullptr) return;
    void* block = static_cast<char*>(data) - header_bytes;
    const size_t block_bytes = *static_cast<size_t*>(block);
    block_bytes >= BlockCache::min_block_bytes ? BlockCache::get_instance().release_block(block, block_bytes)
                                               : std::free(block);
  }
};

}  // namespace

void configure_cpu_runtime() {
  static auto* allocator = new CachingAllocator;
  c10::SetCPUAllocator(allocator);
#pragma omp parallel
  flush_denormals();
}

}  // namespace headrace
