#pragma once

#include "image/cuda/input_stager.hpp"
#include "image/cuda/jpeg/batch_builder.hpp"
#include "image/cuda/launch_plan.hpp"

namespace headrace::cuda {

/// A stream and the device buffers in which it processes one batch at a time. It is not thread-safe.
class StreamContext {
 public:
  explicit StreamContext(Gpu& gpu) : gpu_(gpu), stream_(gpu.create_stream()) {}

  /// Enqueues the decoding of `transfers`, and fills in their bitmaps. A file that nvJPEG rejects is decoded
  /// on the host, into `staging`.
  void decode_with_nvjpeg(const std::vector<ImageTransfer*>& transfers, StagingBuffer& staging);
  /// Enqueues the upload of a batch's pixels and JPEG data, and returns their device address.
  const uint8_t* upload_inputs(const StagingBuffer& staging);
  /// Enqueues the decoding of JPEGs from the uploaded inputs, and returns the address of their workspace. The
  /// batch descriptor is uploaded through `staging`, which must be empty.
  const uint8_t* decode_jpegs(const JpegBatchBuilder& jpeg_builder, StagingBuffer& staging);
  /// Returns whether JPEG `index` of the last batch failed to decode. Call `synchronize` first.
  bool has_jpeg_failed(size_t index) const { return failure_flags_.memory.get()[index] != 0; }
  /// Enqueues the launches of a flushed plan. The plan is uploaded through `staging`, which must be empty.
  void launch_kernels(const LaunchPlan& launch_plan, StagingBuffer& staging);
  Stream& get_stream() { return *stream_; }
  void synchronize() { stream_->synchronize(); }

 private:
  /// A buffer that grows on demand and never shrinks.
  struct DeviceBuffer {
    Allocation memory;
    size_t capacity_bytes = 0;
  };

  uint8_t* reserve_buffer(DeviceBuffer& buffer, size_t required_bytes,
                          Allocation (Gpu::*allocate)(size_t) = &Gpu::allocate);

  Gpu& gpu_;
  DeviceBuffer nvjpeg_pixels_;
  DeviceBuffer jpeg_batch_;
  DeviceBuffer jpeg_workspace_;
  DeviceBuffer failure_flags_;  ///< Pinned host memory.
  DeviceBuffer uploaded_inputs_;
  DeviceBuffer launch_plan_;
  DeviceBuffer scratch_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace headrace::cuda
