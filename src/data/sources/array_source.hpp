#pragma once

#include "data/sources/source.hpp"

namespace headrace {

/// A view of images in memory. The pixels are not copied; `owner` keeps them alive.
struct ImageArrays {
  const uint8_t* images = nullptr;  ///< Contiguous [image_count, height, width, channel_count].
  int64_t image_count = 0;
  Size size;
  int channel_count = 3;           ///< From 1 to `max_channel_count`.
  std::vector<int64_t> labels;     ///< Empty, or one label per image.
  const uint8_t* masks = nullptr;  ///< Null, or contiguous [image_count, height, width].
  std::shared_ptr<const void> owner;
  std::string name = "array";
  SampleType sample_type = SampleType::uint8;
  int mask_label_bytes = 1;  ///< 1 or 2; see image/mask.hpp.
};
SourcePtr make_array_source(ImageArrays arrays);
/// Creates a source with class names. If `class_names` is empty, the classes get numeric names.
SourcePtr make_array_source(ImageArrays arrays, std::vector<std::string> class_names);

}  // namespace headrace
