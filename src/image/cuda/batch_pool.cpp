#include "image/cuda/batch_pool.hpp"

#include <unistd.h>

#include <list>
#include <mutex>
#include <utility>

namespace headrace::cuda {

struct BatchPool::Block {
  size_t size_bytes;
  Allocation memory;
};

struct BatchPool::FreeList {
  std::mutex mutex;
  std::list<std::unique_ptr<Block>> blocks;  // Ordered from oldest to newest.

  std::unique_ptr<Block> acquire_block(size_t size_bytes) {
    const std::lock_guard lock(mutex);
    const auto is_suitable = [&](const auto& block) {
      return block->size_bytes >= size_bytes && block->size_bytes / 2 <= size_bytes;
    };
    return remove_block(std::ranges::find_if(blocks, is_suitable));
  }

  /// Adds a block to the list. Returns the evicted block, if any.
  std::unique_ptr<Block> release_block(std::unique_ptr<Block> block, size_t max_free_blocks) {
    const std::lock_guard lock(mutex);
    blocks.push_back(std::move(block));
    return remove_block(blocks.size() > max_free_blocks ? blocks.begin() : blocks.end());
  }

  std::unique_ptr<Block> remove_block(decltype(blocks)::iterator it) {
    if (it == blocks.end()) return nullptr;
    std::unique_ptr<Block> block = std::move(*it);
    blocks.erase(it);
    return block;
  }
};

BatchPool::BatchPool(std::shared_ptr<Gpu> gpu, Device device)
    : gpu_(std::move(gpu)), device_(device), free_list_(std::make_shared<FreeList>()) {}

Array BatchPool::acquire_array(DType dtype, std::vector<int64_t> shape, size_t max_free_blocks) {
  Array array{.dtype = dtype, .shape = std::move(shape), .device = device_};
  const size_t size_bytes = std::max<size_t>(array.size_bytes(), 1);
  std::unique_ptr<Block> block = free_list_->acquire_block(size_bytes);
  if (!block) block = std::make_unique<Block>(Block{size_bytes, gpu_->allocate(size_bytes)});
  array.data = block->memory.get();
  array.owner = std::shared_ptr<Block>(
      block.release(),
      [weak_free_list = std::weak_ptr(free_list_), max_free_blocks, owner_pid = getpid()](Block* raw_block) {
        // A forked child may not call CUDA.
        if (getpid() != owner_pid) return;
        std::unique_ptr<Block> released_block(raw_block);
        if (const auto free_list = weak_free_list.lock())
          free_list->release_block(std::move(released_block), max_free_blocks);
      });
  return array;
}

}  // namespace headrace::cuda
