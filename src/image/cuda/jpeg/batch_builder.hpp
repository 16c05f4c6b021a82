#pragma once

#include "image/codecs/orientation.hpp"
#include "image/cuda/jpeg/batch.hpp"
#include "image/cuda/staging.hpp"

namespace headrace::cuda {

/// Copies `scan` to `staging`, and returns the descriptor for decoding `region`, in stored coordinates.
JpegImage stage_jpeg(StagingBuffer& staging, const jpeg::BaselineScan& scan, Rect region);

/// Lays out the workspace and the work lists of the images that are decoded together.
class JpegBatchBuilder {
 public:
  /// Returns the EXIF-oriented bitmap of the image's region. The caller sets its `data` to the workspace.
  Bitmap add_image(JpegImage image, const Orientation& orientation);

  size_t get_image_count() const { return images_.size(); }
  size_t get_workspace_bytes() const { return workspace_bytes_; }
  /// Appends the images and the work lists to `staging`, which must be empty, and returns the batch.
  /// `reserve_device_memory` receives the size of `staging`, and returns the device address for its upload.
  JpegBatch stage_batch(StagingBuffer& staging,
                        const std::function<uint8_t*(size_t)>& reserve_device_memory) const;

 private:
  size_t allocate_workspace(size_t size_bytes);
  void add_work_items(std::vector<JpegWorkItem>& items, int component, int64_t element_count,
                      int group_size) const;

  std::vector<JpegImage> images_;
  std::vector<JpegWorkItem> chunk_groups_;
  std::vector<JpegWorkItem> block_groups_;
  std::vector<JpegWorkItem> pixel_groups_;
  size_t workspace_bytes_ = 0;
};

}  // namespace headrace::cuda
