#pragma once

#include <cuda_runtime_api.h>

#include "image/cuda/device_api.hpp"

namespace headrace::cuda {

/// An nvJPEG handle on one device, which must be current for every call. It is thread-safe.
class Nvjpeg {
 public:
  /// Implements `Stream::decode_with_nvjpeg`. The function must not outlive its Nvjpeg.
  using DecodeFunction = std::function<bool(std::span<const JpegTask>)>;

  virtual ~Nvjpeg() = default;
  virtual int get_engine_count() const = 0;
  virtual bool can_decode(ByteSpan jpeg) const = 0;
  virtual DecodeFunction create_decoder(cudaStream_t stream) const = 0;
};

/// Loads nvJPEG, with the hardware backend if the device has decoding engines. Failures throw Error.
std::unique_ptr<Nvjpeg> open_nvjpeg();

}  // namespace headrace::cuda
