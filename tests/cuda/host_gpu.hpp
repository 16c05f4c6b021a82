#pragma once

#include <atomic>
#include <cstdlib>
#include <utility>

#include "core/error.hpp"
#include "image/codecs/decoder.hpp"
#include "image/cuda/device_api.hpp"
#include "image/cuda/jpeg/kernels.hpp"
#include "image/cuda/kernel.hpp"

namespace headrace::testing {

/// Runs the kernels on the host. Like a real GPU, it returns uninitialized memory, and it defers a stream's
/// operations until synchronization.
class HostGpu : public cuda::Gpu, public std::enable_shared_from_this<HostGpu> {
 public:
  cuda::JpegSupport jpeg_support{.engine_count = 1};
  std::function<bool(ByteSpan)> should_fail = [](ByteSpan) { return false; };
  std::atomic<size_t> capacity_bytes = size_t{1} << 30;
  std::atomic<size_t> used_bytes = 0;
  std::atomic<int> allocation_count = 0;
  std::atomic<int> max_jpeg_batch_size = 0;
  std::atomic<int> decoded_count = 0;
  std::atomic<int> launch_count = 0;

  cuda::Allocation allocate(size_t size_bytes) override {
    if (used_bytes + size_bytes > capacity_bytes) fail("the GPU is out of memory");
    used_bytes += size_bytes;
    ++allocation_count;
    auto* memory = static_cast<uint8_t*>(std::memset(std::malloc(size_bytes), 0xff, size_bytes));
    return {memory, [self = shared_from_this(), size_bytes](void* pointer) {
              self->used_bytes -= size_bytes;
              std::free(pointer);
            }};
  }
  cuda::Allocation allocate_pinned(size_t size_bytes) override {
    return {static_cast<uint8_t*>(std::malloc(size_bytes)), std::free};
  }
  size_t get_free_bytes() override { return capacity_bytes - used_bytes; }
  size_t get_total_bytes() override { return capacity_bytes; }
  std::unique_ptr<cuda::Stream> create_stream() override { return std::make_unique<HostStream>(*this); }
  const cuda::JpegSupport& get_jpeg_support() override { return jpeg_support; }
  bool can_decode(ByteSpan /*jpeg*/) override { return true; }

 private:
  class HostStream : public cuda::Stream {
   public:
    explicit HostStream(HostGpu& gpu) : gpu_(gpu) {}

    void upload(uint8_t* destination, const uint8_t* pinned_source, size_t size_bytes) override {
      pending_operations_.emplace_back([=] { std::memcpy(destination, pinned_source, size_bytes); });
    }

    bool decode_with_nvjpeg(std::span<const cuda::JpegTask> tasks) override {
      if (std::ranges::any_of(tasks, gpu_.should_fail, &cuda::JpegTask::file)) return false;
      for (const cuda::JpegTask& task : tasks)
        pending_operations_.emplace_back([this, task] { decode_on_host(task); });
      return true;
    }

    void decode_with_kernels(const cuda::JpegBatch& batch) override {
      gpu_.max_jpeg_batch_size = std::max<int>(gpu_.max_jpeg_batch_size, batch.image_count);
      cuda::launch_jpeg_kernels(batch, [&]<class Kernel>(Kernel, int block_count) {
        pending_operations_.emplace_back([=] {
          typename Kernel::Shared shared;
          for (int block = block_count - 1; block >= 0; --block) {
            std::memset(static_cast<void*>(&shared), 0xff, sizeof shared);
            Kernel::run(batch, block, shared);
          }
        });
      });
    }

    // Threads run in reverse, since no result may depend on their order within a launch.
    void launch_kernel(const cuda::KernelBuffers& buffers, const cuda::KernelLaunch& launch) override {
      ++gpu_.launch_count;
      pending_operations_.emplace_back([=] {
        for (int block = launch.pass_count * launch.blocks_per_pass - 1; block >= 0; --block) {
          for (int thread = cuda::threads_per_block - 1; thread >= 0; --thread)
            cuda::run_thread(buffers, launch, block, thread);
        }
      });
    }

    void synchronize() override {
      for (const auto& operation : std::exchange(pending_operations_, {})) operation();
    }

   private:
    void decode_on_host(const cuda::JpegTask& task) {
      ++gpu_.decoded_count;
      const Size size = codec_->open({.file = task.file}).size;
      const ImageView pixels = codec_->decode(Rect::from_size(size), 1, buffer_);
      for (int y = 0; y < size.height; ++y) {
        for (int i = 0; i < 3 * size.width; ++i)
          task.pixels[y * task.stride + i] = pixels.at(i / 3, y)[i % pixels.channel_count];
      }
    }

    HostGpu& gpu_;
    std::vector<std::function<void()>> pending_operations_;
    std::unique_ptr<Codec> codec_ = make_jpeg_codec();
    Buffer buffer_;
  };
};

}  // namespace headrace::testing
