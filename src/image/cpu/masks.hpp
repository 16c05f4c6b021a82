#pragma once

#include "image/annotation.hpp"
#include "image/array_pool.hpp"
#include "image/buffer.hpp"
#include "image/executor.hpp"

namespace headrace::cpu {

/// Applies the geometric stages of a plan to a mask (see image/mask.hpp), in buffers that it owns. It is not
/// thread-safe.
class MaskTransformer {
 public:
  /// Transforms `mask`, which has the source image's size, with nearest-neighbor sampling. Pixels from
  /// outside the image get `fill_byte` in every byte, which by default is the ignore value. A pixel may have
  /// 1, 2, 4 or 8 bytes. The result is valid until the next call, provided that `mask` remains valid.
  ImageView transform_mask(const Plan& plan, const ImageView& mask, uint8_t fill_byte = ignore_label);

  /// Transforms `mask` and writes it to `slot` of `batch`, which is an array from `allocate_mask_batch`.
  void write_mask(const Plan& plan, const ImageView& mask, const ExecutorOptions& options, const Array& batch,
                  int64_t slot);

 private:
  template <class ColumnMapping, class RowMapping>
  ImageView remap_pixels(const ImageView& input, Size size, ColumnMapping map_column, RowMapping map_row,
                         uint8_t fill_byte);
  uint8_t* acquire_output_buffer(Size size, int label_bytes);

  Buffer front_;
  Buffer back_;
  Buffer row_buffer_;
};

/// Returns an uninitialized host array for the masks of a batch, as class indices or one-hot.
Array allocate_mask_batch(ArrayPool& pool, const BatchShape& shape, const ExecutorOptions& options,
                          size_t max_free_blocks);

}  // namespace headrace::cpu
