#include "image/cuda/staging.hpp"

#include <cstring>

namespace headrace::cuda {

Allocation PinnedBlockPool::acquire_block() {
  const std::lock_guard lock(mutex_);
  if (free_blocks_.empty()) return gpu_.allocate_pinned(block_bytes_);
  Allocation block = std::move(free_blocks_.back());
  free_blocks_.pop_back();
  return block;
}

void PinnedBlockPool::release_blocks(std::vector<Allocation> blocks) {
  const std::lock_guard lock(mutex_);
  std::ranges::move(blocks, std::back_inserter(free_blocks_));
}

size_t StagingBuffer::append(const void* data, size_t row_bytes, int row_count, ptrdiff_t stride) {
  const size_t block_bytes = pool_.block_bytes();
  std::unique_lock lock(mutex_);
  const size_t offset = size_bytes_;
  const size_t end = offset + round_up_to_alignment(row_bytes * row_count);
  while (blocks_.size() * block_bytes < end) blocks_.push_back(pool_.acquire_block());
  size_bytes_ = end;
  std::vector<uint8_t*> blocks;
  for (size_t i = offset / block_bytes; i * block_bytes < end; ++i) blocks.push_back(blocks_[i].get());
  lock.unlock();

  size_t block_offset = offset % block_bytes;
  auto block = blocks.begin();
  for (int y = 0; y < row_count; ++y) {
    const uint8_t* source = static_cast<const uint8_t*>(data) + y * stride;
    for (size_t remaining_bytes = row_bytes; remaining_bytes > 0;) {
      if (block_offset == block_bytes) block_offset = 0, ++block;
      const size_t copy_bytes = std::min(remaining_bytes, block_bytes - block_offset);
      std::memcpy(*block + block_offset, source, copy_bytes);
      block_offset += copy_bytes;
      source += copy_bytes;
      remaining_bytes -= copy_bytes;
    }
  }
  return offset;
}

void StagingBuffer::upload_range(Stream& stream, size_t offset, size_t size_bytes,
                                 uint8_t* destination) const {
  const size_t block_bytes = pool_.block_bytes();
  for (const size_t end = offset + size_bytes; offset < end;) {
    const size_t copy_bytes = std::min(block_bytes - offset % block_bytes, end - offset);
    stream.upload(destination, blocks_[offset / block_bytes].get() + offset % block_bytes, copy_bytes);
    destination += copy_bytes;
    offset += copy_bytes;
  }
}

}  // namespace headrace::cuda
