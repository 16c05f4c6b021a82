#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "image/buffer.hpp"
#include "image/codecs/jpeg/baseline_scan.hpp"
#include "image/stored_image.hpp"

namespace headrace {

/// A `StoredImage::channel_limit` that selects only the gray or the RGB channels of a file's first page.
constexpr int first_page_color_limit = -1;

/// The contents of an image file's header. In this directory, sizes and regions are in stored coordinates,
/// before the EXIF orientation is applied.
struct FileHeader {
  Size size;
  int channel_count = 3;  ///< The number of decoded channels.
  ByteSpan exif;          ///< The EXIF data, starting at its TIFF header. May be empty.
  bool supports_reduction = false;
  int orientation = 1;  ///< The EXIF orientation, for a format that stores it outside of `exif`.
  SampleType sample_type = SampleType::uint8;
  bool has_alpha = false;  ///< Whether the last of the `channel_count` channels is unassociated alpha.
  ByteSpan palette;  ///< With `StoredImage::is_raw`, the RGB triple of each palette index. May be empty.
  bool is_indexable = false;  ///< Whether `Codec::build_index` gives an index for the file.
};

/// The decoder for one image format. It is not thread-safe. Corrupt data throws InputError with the reason,
/// but without the file name. A codec returns alpha as a channel, and may ignore
/// `StoredImage::channel_limit`; Decoder handles both. To read palette indices and alpha, call
/// `Decoder::open({.file = file, .is_raw = true})`.
class Codec {
 public:
  virtual ~Codec() = default;

  /// Reads the header and checks that the file is not truncated. The bytes must remain valid until the next
  /// `open`.
  virtual FileHeader open(const StoredImage& image) = 0;
  /// Decodes pixels that cover `region` into `buffer`. They are identical to those of a full decode. `region`
  /// is in the coordinates of the image at 1 / `reduction` of its size, rounded up.
  virtual ImageView decode(Rect region, int reduction, Buffer& buffer) = 0;
  /// Returns an index that lets later decodes of this file seek to their region. It is empty if the format
  /// does not support seeking.
  virtual std::vector<uint8_t> build_index() { return {}; }
  /// Returns the undecoded scan of a JPEG that a GPU can decode. It never throws: it returns nullopt for a
  /// file whose header or markers the CPU decoder would reject.
  virtual std::optional<jpeg::BaselineScan> read_baseline_scan() { return {}; }
  /// Returns a file with identical pixels that can be indexed. It is empty if this file can already be
  /// indexed, or cannot be converted.
  virtual std::vector<uint8_t> transcode_for_indexing() { return {}; }
};

std::unique_ptr<Codec> make_jpeg_codec();
std::unique_ptr<Codec> make_png_codec();
std::unique_ptr<Codec> make_webp_codec();
std::unique_ptr<Codec> make_tiff_codec();
std::unique_ptr<Codec> make_bmp_codec();
std::unique_ptr<Codec> make_netpbm_codec();
std::unique_ptr<Codec> make_npy_codec();
std::unique_ptr<Codec> make_heif_codec();

}  // namespace headrace
