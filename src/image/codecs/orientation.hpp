#pragma once

#include "core/file_io.hpp"
#include "image/buffer.hpp"
#include "image/pixels.hpp"

namespace headrace {

/// The EXIF orientation: the transform between a stored image and its displayed form. The flips are along the
/// stored axes.
struct Orientation {
  bool is_transposed = false;
  bool flip_x = false;
  bool flip_y = false;

  /// Parses the orientation tag of `exif`. Returns the identity if there is no valid tag.
  static Orientation from_exif(ByteSpan exif);
  static Orientation from_tag(uint32_t tag);

  bool is_identity() const { return !is_transposed && !flip_x && !flip_y; }
  /// Converts a stored size to the oriented size, or the reverse.
  Size transform_size(Size size) const { return is_transposed ? Size{size.height, size.width} : size; }
  /// Converts `region` from oriented coordinates to stored coordinates.
  Rect to_stored_region(Rect region, Size stored_size) const;
  /// Copies `region` of the oriented image from the stored `pixels` into `buffer`.
  ImageView copy_oriented(const ImageView& pixels, Rect region, Size stored_size, Buffer& buffer) const;
};

}  // namespace headrace
