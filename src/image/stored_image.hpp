#pragma once

#include "core/file_io.hpp"
#include "image/pixels.hpp"

namespace headrace {

/// An image as a source stores it: the bytes of an encoded file, or pixels that need no decoding.
struct StoredImage {
  ByteSpan file;
  ByteSpan index;    ///< The result of `Decoder::build_index` for this file, or empty.
  ImageView pixels;  ///< The entire image, if `pixels.data` is set.
  /// If positive, Decoder returns at most the first `channel_limit` channels of `file`, which may then have
  /// more than `max_channel_count`. Alpha is returned as an ordinary channel if it is channel
  /// `channel_limit`.
  int channel_limit = 0;
  /// Makes Decoder return the stored values of `file`, as a mask needs. Alpha is the last channel. For TIFF
  /// and BMP, palette indices are not looked up, values under 8 bits are not scaled, and MinIsWhite is not
  /// inverted.
  bool is_raw = false;
};

}  // namespace headrace
