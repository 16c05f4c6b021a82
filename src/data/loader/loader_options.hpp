#pragma once

#include <functional>
#include <memory>
#include <optional>
#include "data/loader/sampler.hpp"
#include "image/annotation.hpp"
#include "image/array.hpp"

namespace headrace {

class Executor;
struct ExecutorOptions;

/// Selects whether a corrupt sample throws InputError or is replaced by a substitute.
enum class OnError { raise, skip };

/// The options of a Loader.
struct LoaderOptions {
  SamplerOptions sampler;
  /// The number of epochs in the run, for transforms that are disabled in the last epochs.
  std::optional<int64_t> epoch_count;
  int thread_count = 0;    ///< The number of worker threads. 0 selects this rank's core count.
  int prefetch_depth = 2;  ///< The number of batches that are computed in advance.
  bool prefetches_next_epoch = true;
  /// The capacity of the host cache of decoded images. 0 disables the cache. By default, all loaders in a
  /// process share `default_cache_fraction` of the memory that is available to this rank.
  std::optional<int64_t> cache_bytes;
  Device device;
  DType dtype = DType::float32;  ///< Floats are scaled to 0-1 before Normalize; uint8 stays 0-255.
  Layout layout = Layout::nchw;
  OnError on_error = OnError::raise;
  /// With OnError::skip, the loader fails when more than this fraction of the samples is corrupt. One corrupt
  /// sample is always allowed.
  double max_skipped_fraction = 0.01;
  /// Whether JPEGs may be decoded at 1/2, 1/4 or 1/8 scale if the resize downscales by at least that factor.
  /// It changes the pixel values.
  bool use_reduced_decode = false;
  /// Treats the images as variable-width text lines, even if the source has no text and no view has a
  /// ResizeHeight.
  bool has_text_lines = false;
  /// Whether batches have `Batch::attachments`. Every sample is then read, even if its image is cached.
  bool returns_attachments = false;

  // On a GPU, masks are processed on the host unless both of the next two options have their defaults.
  int64_t ignore_index = ignore_label;  ///< The value of ignored and padded pixels in a batch's masks.
  /// If positive, masks are one-hot float32 arrays in the images' layout, with this many channels. Ignored
  /// pixels are 0 in all channels.
  int one_hot_class_count = 0;

  /// The fraction of JPEG files to decode on the GPU. The default depends on the decoder and `thread_count`.
  std::optional<double> gpu_decode_fraction;
  /// The capacity of the GPU cache of decoded images, which is used only if all images fit. The default is 0
  /// if `cache_bytes` is 0. Otherwise, all loaders in a process share up to one eighth of the GPU's memory.
  std::optional<int64_t> device_cache_bytes;
  /// If set, this factory replaces the default executor for `device`.
  std::function<std::unique_ptr<Executor>(const ExecutorOptions&)> make_executor;
};

/// The fraction of a rank's available memory that the host cache uses if `cache_bytes` is not set.
constexpr double default_cache_fraction = 0.25;

}  // namespace headrace
