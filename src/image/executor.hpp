#pragma once

#include <memory>
#include <optional>
#include <span>

#include "image/array.hpp"
#include "image/codecs/decoder.hpp"
#include "image/plan/plan.hpp"

namespace headrace {

/// A source image before decoding, for an executor that decodes or caches images itself.
struct SourceImage {
  int64_t key = -1;  ///< The cache key: equal keys identify equal images. Negative if none.
  Size size;         ///< The size after EXIF orientation and reduction.
  int channel_count = 3;
  int reduction = 1;
  ImageView pixels;  ///< The entire image, if it needs no decoding.
  /// Otherwise, the decoder in which the image's file is open. Decoding with it invalidates the result of
  /// `PlanInputs::get_pixels`. Neither member is set if the executor has reported the image as cached.
  Decoder* decoder = nullptr;
  ByteSpan file;
};

/// Provides the source images of one sample's plans, which are decoded on first use.
class PlanInputs {
 public:
  virtual ~PlanInputs() = default;

  /// Returns pixels that cover `plan.compute_source_region()`, with `plan.source_channel_count` channels,
  /// or one if that is 3. The pixels of the sample's primary image remain valid until its `write_sample`
  /// returns; those of any other image, until the next call. Throws if the image is corrupt.
  virtual ImageView get_pixels(const Plan& plan) = 0;
  virtual SourceImage get_source_image(const Plan& /*plan*/) { return {}; }
  /// Returns the sample's mask, if it has one.
  virtual ImageView get_mask() = 0;
};

struct ViewShape {
  Size size;
  int channel_count = 3;

  bool operator==(const ViewShape&) const = default;
};

struct BatchShape {
  int64_t sample_count = 0;
  std::vector<ViewShape> views;
  bool has_masks = false;  ///< Masks have the size of the first view.
};

struct BatchImages {
  std::vector<Array> views;
  Array masks;
  /// Whether the images are invalid and the batch must be written again. It is set if the GPU fails to decode
  /// a file; the retry decodes that file on the CPU, which also reports any corruption.
  bool needs_retry = false;
};

/// Writes the images of one batch.
class BatchWriter {
 public:
  virtual ~BatchWriter() = default;

  /// Runs the plans of the sample at `slot`, one per view. Threads may call it concurrently, each with a
  /// distinct `worker_index`. After an exception, the slot may be written again.
  virtual void write_sample(int worker_index, int64_t slot, std::span<const Plan> plans,
                            PlanInputs& inputs) = 0;
  /// Returns the completed batch. Call it once, after every slot is written.
  virtual BatchImages finish_batch() = 0;
};

struct ExecutorOptions {
  Device device;
  DType dtype = DType::float32;
  Layout layout = Layout::nchw;
  int worker_count = 1;
  int prefetch_depth = 1;  ///< The maximum number of prefetched batches.
  // LoaderOptions documents these two options.
  int64_t ignore_index = 255;
  int one_hot_class_count = 0;

  // The remaining options apply only to a GPU.
  int64_t dataset_size = 0;
  int64_t key_count = 0;                      ///< Every `SourceImage::key` is less than this.
  std::optional<int64_t> cache_bytes;         ///< The capacity of the image cache on the device.
  std::optional<double> gpu_decode_fraction;  ///< The fraction of JPEG files that the device decodes.
};

/// Runs plans on one device. It is thread-safe, and must outlive its writers.
class Executor {
 public:
  virtual ~Executor() = default;
  virtual std::unique_ptr<BatchWriter> begin_batch(const BatchShape& shape) = 0;

  /// Returns the number of dedicated threads that should call `finish_batch` instead of the workers. It is
  /// positive if that call mostly waits.
  virtual int get_finisher_thread_count() const { return 0; }
  /// Returns the size of an image that this executor has cached permanently, so that its file need not be
  /// read.
  virtual std::optional<Size> get_cached_size(int64_t /*key*/) const { return {}; }
  virtual int64_t get_cached_bytes() const { return 0; }
};

/// Returns the extents of the array for one view of a batch, in memory order.
std::vector<int64_t> compute_batch_extents(int64_t sample_count, ViewShape view, Layout layout);

}  // namespace headrace
