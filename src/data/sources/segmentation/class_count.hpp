#pragma once

#include "data/sources/segmentation/mask_sample.hpp"

namespace headrace {

/// The number of pixels with each label. Ignored pixels have a negative label.
using LabelHistogram = std::map<int64_t, int64_t>;

/// Returns the number of classes in masks of class indices. It reads all masks, since a sample may miss a
/// rare class. `count_labels` adds an encoded mask to a histogram, and is called on several threads. Throws
/// InputError if the masks are too many to read at startup, or if their values do not look like indices.
int infer_class_count(const MaskFiles& files,
                      const std::function<void(ByteSpan, LabelHistogram&)>& count_labels);

}  // namespace headrace
