#include "image/array_pool.hpp"

#include <unistd.h>

#include <algorithm>
#include <deque>
#include <mutex>

#include "core/page_buffer.hpp"
#include "image/buffer.hpp"

namespace headrace {

struct ArrayPool::FreeList {
  const pid_t owner_pid = getpid();
  std::mutex mutex;
  std::deque<std::unique_ptr<PageBuffer>> blocks;  // Most recently used first, for cache locality.

  std::unique_ptr<PageBuffer> acquire_block(size_t size_bytes) {
    const std::lock_guard lock(mutex);
    auto best_fit = blocks.end();
    for (auto block = blocks.begin(); block != blocks.end(); ++block) {
      const size_t block_bytes = (*block)->size();
      if (block_bytes >= size_bytes && block_bytes / 2 <= size_bytes &&
          (best_fit == blocks.end() || block_bytes < (*best_fit)->size()))
        best_fit = block;
    }
    if (best_fit == blocks.end()) return nullptr;
    auto acquired_block = std::move(*best_fit);
    blocks.erase(best_fit);
    return acquired_block;
  }

  void release_block(std::unique_ptr<PageBuffer> block, size_t max_free_blocks) {
    // In a forked child, the mutex may be locked by a thread that no longer exists.
    if (getpid() != owner_pid) return;
    const std::lock_guard lock(mutex);
    blocks.push_front(std::move(block));
    if (blocks.size() > max_free_blocks) blocks.pop_back();
  }
};

ArrayPool::ArrayPool() : free_list_(std::make_shared<FreeList>()) {}

Array ArrayPool::acquire_array(DType dtype, std::vector<int64_t> shape, size_t max_free_blocks) {
  Array array{.dtype = dtype, .shape = std::move(shape)};
  const size_t size_bytes = std::max<size_t>(array.size_bytes(), 1);
  auto block = free_list_->acquire_block(size_bytes);
  if (!block) block = std::make_unique<PageBuffer>(size_bytes);
  array.data = block->data();
  array.owner = std::shared_ptr<PageBuffer>(
      block.release(), [weak_free_list = std::weak_ptr(free_list_), max_free_blocks](PageBuffer* pages) {
        std::unique_ptr<PageBuffer> released_block(pages);
        if (const auto free_list = weak_free_list.lock())
          free_list->release_block(std::move(released_block), max_free_blocks);
      });
  return array;
}

Array make_zero_array(DType dtype, std::vector<int64_t> shape) {
  const auto buffer = std::make_shared<Buffer>();
  Array array{.dtype = dtype, .shape = std::move(shape), .owner = buffer};
  array.data = buffer->reserve(array.size_bytes());
  return array;
}

}  // namespace headrace
