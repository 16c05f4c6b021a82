#pragma once

#include "core/page_buffer.hpp"
#include "image/executor.hpp"

namespace headrace::cuda {

/// Returns whether `key` is in a fixed pseudorandom subset that contains `fraction` of all keys. The result
/// depends only on the arguments.
bool is_key_in_fraction(int64_t key, double fraction);

/// Selects the JPEG files that the kernels of image/cuda/jpeg decode. It is thread-safe.
class DecodePolicy {
 public:
  explicit DecodePolicy(const ExecutorOptions& options);

  /// Returns the image's scan if the GPU should decode it, otherwise nullopt.
  std::optional<jpeg::BaselineScan> select_scan(const SourceImage& image) const;
  /// Assigns the image with `key` to the CPU decoder permanently, because the GPU failed to decode it.
  void reject_key(int64_t key);

 private:
  double gpu_fraction_;
  PageBuffer rejected_flags_;  ///< One flag for each key.
};

}  // namespace headrace::cuda
