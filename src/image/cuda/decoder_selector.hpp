#pragma once

#include "core/page_buffer.hpp"
#include "image/cuda/device_api.hpp"
#include "image/executor.hpp"

namespace headrace::cuda {

/// Selects the files that nvJPEG decodes. The choice depends only on the key and the file, never on timing,
/// so a sample has the same pixels in every epoch and run. It is thread-safe.
class DecoderSelector {
 public:
  /// Throws InputError if `options.gpu_decode_fraction` is positive and nvJPEG is unavailable.
  DecoderSelector(Gpu& gpu, const ExecutorOptions& options);

  bool should_use_nvjpeg(const SourceImage& image);

 private:
  enum class DecoderChoice : uint8_t { unknown, gpu, cpu };

  double get_gpu_fraction();

  Gpu& gpu_;
  std::optional<double> gpu_fraction_;
  int thread_count_;
  PageBuffer choices_;
};

}  // namespace headrace::cuda
