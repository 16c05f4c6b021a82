#pragma once

#include <mutex>

#include "image/cuda/device_api.hpp"

namespace headrace::cuda {

/// Rounds `size_bytes` up to the alignment of device allocations.
constexpr size_t round_up_to_alignment(size_t size_bytes) { return (size_bytes + 255) / 256 * 256; }

/// A thread-safe pool of equally sized pinned blocks. Pinning is slow, so blocks are freed only with the
/// pool.
class PinnedBlockPool {
 public:
  PinnedBlockPool(Gpu& gpu, size_t block_bytes) : gpu_(gpu), block_bytes_(block_bytes) {}

  size_t block_bytes() const { return block_bytes_; }
  Allocation acquire_block();
  void release_blocks(std::vector<Allocation> blocks);

 private:
  Gpu& gpu_;
  size_t block_bytes_;
  std::mutex mutex_;
  std::vector<Allocation> free_blocks_;
};

/// Accumulates bytes in pinned blocks, for upload to one contiguous range of device memory. It must outlive
/// the upload.
class StagingBuffer {
 public:
  explicit StagingBuffer(PinnedBlockPool& pool) : pool_(pool) {}
  StagingBuffer(const StagingBuffer&) = delete;
  StagingBuffer& operator=(const StagingBuffer&) = delete;
  ~StagingBuffer() { pool_.release_blocks(std::move(blocks_)); }

  /// Appends rows without their padding, and returns the byte offset of the first row. It is thread-safe.
  size_t append(const void* data, size_t row_bytes, int row_count = 1, ptrdiff_t stride = 0);
  template <class T>
  size_t append(const std::vector<T>& values) {
    return append(values.data(), values.size() * sizeof(T));
  }

  /// Discards the contents. Their upload must have completed.
  void clear() { size_bytes_ = 0; }
  size_t size_bytes() const { return size_bytes_; }
  void upload(Stream& stream, uint8_t* destination) const {
    upload_range(stream, 0, size_bytes_, destination);
  }
  /// Uploads the `size_bytes` that start at `offset`.
  void upload_range(Stream& stream, size_t offset, size_t size_bytes, uint8_t* destination) const;

 private:
  PinnedBlockPool& pool_;
  std::mutex mutex_;
  std::vector<Allocation> blocks_;
  size_t size_bytes_ = 0;
};

}  // namespace headrace::cuda
