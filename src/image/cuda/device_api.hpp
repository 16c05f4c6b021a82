#pragma once

#include <functional>
#include <memory>
#include <span>

#include "core/file_io.hpp"
#include "image/cuda/jpeg/batch.hpp"
#include "image/cuda/pass.hpp"

// These interfaces cover all that the executor needs from CUDA and nvJPEG. Tests supply a Gpu that runs on
// the host.

namespace headrace::cuda {

/// A JPEG file and the device memory that receives its RGB pixels, before EXIF orientation. `stride` is in
/// bytes.
struct JpegTask {
  ByteSpan file;
  uint8_t* pixels = nullptr;
  size_t stride = 0;
};

/// A queue of device operations that run in order, asynchronously to the caller. It is not thread-safe.
/// Failures throw Error.
class Stream {
 public:
  virtual ~Stream() = default;

  virtual void upload(uint8_t* destination, const uint8_t* pinned_source, size_t size_bytes) = 0;
  /// Enqueues files for which `Gpu::can_decode` is true. Returns false if nvJPEG fails on any of them.
  virtual bool decode_with_nvjpeg(std::span<const JpegTask> tasks) = 0;
  /// Enqueues the kernels of image/cuda/jpeg.
  virtual void decode_with_kernels(const JpegBatch& batch) = 0;
  virtual void launch_kernel(const KernelBuffers& buffers, const KernelLaunch& launch) = 0;
  /// Blocks, without spinning, until all enqueued operations have completed.
  virtual void synchronize() = 0;
};

/// Owns device or pinned memory. The last owner frees it immediately, so no pending operation may still use
/// it. An allocation may outlive the other owners of its Gpu.
using Allocation = std::shared_ptr<uint8_t>;

struct JpegSupport {
  std::string unavailable_reason;  ///< Why nvJPEG is unavailable, or empty if it is available.
  /// The number of hardware decoders. If it is 0, decoding competes with the model for CUDA cores.
  int engine_count = 0;
};

/// One CUDA device. It is thread-safe, and preserves the calling thread's CUDA state. Failures throw Error.
class Gpu {
 public:
  virtual ~Gpu() = default;

  virtual Allocation allocate(size_t size_bytes) = 0;
  /// Allocates page-locked host memory that the device can access. Freeing it may synchronize the device.
  virtual Allocation allocate_pinned(size_t size_bytes) = 0;
  virtual size_t get_free_bytes() = 0;
  virtual size_t get_total_bytes() = 0;
  virtual std::unique_ptr<Stream> create_stream() = 0;

  /// Returns whether and how nvJPEG is available. The first call loads the library.
  virtual const JpegSupport& get_jpeg_support() = 0;
  virtual bool can_decode(ByteSpan jpeg) = 0;
};

/// Opens the GPU with this index. Throws InputError, with the cause, if it cannot be used.
std::shared_ptr<Gpu> open_gpu(int index);

}  // namespace headrace::cuda
