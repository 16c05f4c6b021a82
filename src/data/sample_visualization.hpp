#pragma once

#include "data/loader/batch.hpp"
#include "data/sources/source.hpp"
#include "image/visualization/rgb_image.hpp"

namespace headrace {

/// Decodes a sample's full image, with its EXIF orientation applied. Throws InputError.
RgbImage load_sample_image(const Source& source, int64_t index);
/// Returns a sample's targets as an annotation. Throws InputError.
Annotation load_sample_annotation(const Source& source, int64_t index);
/// Returns the mask of a batch's `row`, in the pixels of the original image. Throws InputError.
Mask load_target_mask(const Source& source, const Batch& batch, int64_t row);

}  // namespace headrace
