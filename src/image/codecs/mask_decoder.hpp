#pragma once

#include "image/codecs/decoder.hpp"
#include "image/codecs/png_file.hpp"

namespace headrace {

/// The raw values of a mask file, without scaling or palette lookup.
struct RawMask {
  /// `channel_count` is the number of bytes per pixel: 1, 2 for a little-endian 16-bit value, or 3 for a
  /// color.
  ImageView pixels;
  ImageView alpha;          ///< One byte per pixel. `data` is null if the file has no alpha channel.
  ByteSpan palette;         ///< The RGB triple of each value. Empty unless it differs from the gray levels.
  Orientation orientation;  ///< The orientation that has not been applied yet.
  bool is_lossy = false;    ///< Whether the file's compression changes values.
  bool is_bilevel = false;  ///< Whether the file is a 1-bit grayscale PNG, in which 1 is white.
  /// Whether the 16-bit value with all bits set marks pixels without a label, such as negative ones.
  bool has_nodata_value = false;
};

/// Decodes segmentation masks in any image format. It is not thread-safe.
class MaskDecoder {
 public:
  /// The result is valid until the next call, provided that `file` remains valid. Throws InputError with the
  /// reason, but without the file name.
  RawMask decode(ByteSpan file);

 private:
  RawMask decode_single_channel_png();
  ImageView unpack_values(const uint8_t* rows, ptrdiff_t stride);
  RawMask decode_any_format(ByteSpan file);

  png::PngFile png_file_;
  Decoder decoder_;
  Buffer row_buffer_;
  Buffer value_buffer_;
  Buffer alpha_buffer_;
};

}  // namespace headrace
