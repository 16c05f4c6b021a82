#pragma once

#include <deque>

#include "image/cpu/executor.hpp"
#include "image/cuda/decode_policy.hpp"
#include "image/cuda/decoder_selector.hpp"
#include "image/cuda/device_cache.hpp"
#include "image/cuda/staging.hpp"

namespace headrace::cuda {

/// Describes how one input image of a batch reaches the device.
struct ImageTransfer {
  enum class TransferKind { cached, uploaded, jpeg_kernels, nvjpeg };

  TransferKind kind = TransferKind::uploaded;
  Bitmap bitmap;  ///< Unless the image is cached, its `data` is null until the batch is finished.
  Rect region;
  int64_t key = -1;
  int channel_count = 3;      ///< The source image's channel count. The bitmap's may differ.
  bool should_cache = false;  ///< Whether to add it to the device cache. `region` is then the entire image.
  JpegImage jpeg;             ///< Set for `TransferKind::jpeg_kernels`.
  /// The EXIF orientation, for `TransferKind::jpeg_kernels` and `TransferKind::nvjpeg`.
  Orientation orientation;
  std::vector<uint8_t> file;  ///< Set for `TransferKind::nvjpeg`.
};

/// Binds the first stage of a plan to the transfer that supplies its pixels.
struct InputBinding {
  Resample stage;
  ImageTransfer* transfer = nullptr;
};

/// Returns the bitmap of an image's `region`, whose pixels are stored contiguously at byte `offset`.
Bitmap make_contiguous_bitmap(size_t offset, Rect region, int channel_count);

/// Copies `region` of `pixels` to `staging`, and returns its bitmap.
Bitmap stage_pixels(StagingBuffer& staging, const ImageView& pixels, Rect region);

/// Stages the inputs of one worker thread for one batch. It selects each image's TransferKind, and does the
/// host's part of the transfer.
class InputStager {
 public:
  struct Dependencies {
    DeviceCache* cache;          ///< May be null.
    const DecodePolicy* policy;  ///< Exactly one of `policy` and `selector` is null.
    DecoderSelector* selector;
    StagingBuffer& staging;
    cpu::PlanInterpreter& interpreter;
  };

  explicit InputStager(const Dependencies& dependencies) : dependencies_(dependencies) {}

  /// Stages the inputs of one image's views, and appends their bindings in the order in which a LaunchPlan
  /// requests them.
  void stage_views(std::span<const Plan> plans, PlanInputs& inputs, std::vector<InputBinding>& bindings);
  InputBinding stage_mask(const Plan& mask_plan, const ImageView& mask);

  std::deque<ImageTransfer>& transfers() { return transfers_; }

 private:
  void stage_plan_inputs(const Plan& plan, PlanInputs& inputs, std::vector<InputBinding>& bindings);
  void stage_mix_inputs(const Plan& plan, PlanInputs& inputs, std::vector<InputBinding>& bindings);
  /// Returns null for an image that must be downscaled on the host.
  ImageTransfer* find_or_create_transfer(const SourceImage& image, std::span<const Plan> plans,
                                         PlanInputs& inputs);
  InputBinding resample_on_host(const Plan& plan, PlanInputs& inputs);
  std::optional<ImageTransfer> create_transfer(const SourceImage& image, const Plan& plan, Rect region,
                                               PlanInputs& inputs);

  Dependencies dependencies_;
  std::deque<ImageTransfer> transfers_;
  Buffer resample_buffer_;
};

}  // namespace headrace::cuda
