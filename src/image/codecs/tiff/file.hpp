#pragma once

#include <tiffio.h>

#include <array>
#include <vector>

#include "core/file_io.hpp"
#include "image/codecs/samples.hpp"

namespace headrace::tiff {

[[noreturn]] void fail_tiff(std::string_view reason);

/// The properties that pages must share to be bands of one image.
struct PixelLayout {
  Size size;
  SampleFormat format;
  int photometric = PHOTOMETRIC_MINISBLACK;
  int plane_count = 1;
  int plane_channel_count = 1;  ///< The number of interleaved channels in each plane.

  int get_channel_count() const { return plane_count * plane_channel_count; }
  bool operator==(const PixelLayout&) const = default;
};

/// One image file directory. A chunk is a strip or a tile.
struct Page {
  enum class ReadMethod : uint8_t {
    direct,      ///< The chunks are uncompressed, and are read from the file's bytes.
    decompress,  ///< libtiff decompresses the chunks.
    rgba,        ///< libtiff also converts their color space to 8-bit RGB, which `layout` describes.
  };

  PixelLayout layout;
  ReadMethod read_method = ReadMethod::decompress;
  uint64_t directory_offset = 0;
  bool is_auxiliary = false;  ///< Whether it is marked as a reduced-resolution image or a transparency mask.
  int orientation = 1;
  int extra_sample_type = EXTRASAMPLE_UNSPECIFIED;  ///< Unspecified unless there is exactly one extra sample.

  // `TiffFile::read_storage` sets the remaining members.
  bool has_16_bit_differences = false;  ///< Whether `read_chunk`, and not libtiff, undoes the predictor.
  Size chunk_size;
  std::vector<ByteSpan> chunks;  ///< Ordered by plane, row and column.
  std::vector<uint8_t> palette;  ///< The RGB triple of each index.

  ptrdiff_t get_chunk_stride() const {
    return layout.format.get_row_bytes(int64_t{chunk_size.width} * layout.plane_channel_count);
  }
};

/// Reads the pages of a TIFF in memory with libtiff. It is not thread-safe. Corrupt data throws InputError
/// with the reason, but without the file name.
class TiffFile {
 public:
  /// Selects the first page. `file` must remain valid until the next `open`.
  void open(ByteSpan file);
  /// Selects the next page. Returns false if there is none.
  bool select_next_page();
  /// Returns the properties of the selected page, without validating them.
  Page describe_page();
  /// Returns the ImageDescription of the selected page.
  std::string_view get_description() const;
  /// Selects and validates `page`, and reads its chunk locations and palette.
  void read_storage(Page& page);

  /// Returns the samples of `region` in one plane of `page`. It reads only the chunks that overlap `region`.
  ImageView read_plane(const Page& page, int plane_index, Rect region, Buffer& buffer);

 private:
  template <class T>
  T get_field(uint32_t tag) const;
  int get_dimension(uint32_t tag) const;
  bool is_tiled() const { return TIFFIsTiled(tiff_.get()) != 0; }
  void check_success(bool has_succeeded) const;
  void select_page(const Page& page);
  void read_chunk_locations(Page& page) const;
  void read_palette(Page& page) const;
  StoredSamples read_chunk(const Page& page, int64_t chunk_index, Rect chunk_rect, int row_count,
                           Buffer& buffer);
  void read_chunk_as_rgba(Rect chunk_rect, uint8_t* output);

  ByteSpan file_;
  toff_t position_ = 0;
  std::array<char, 1024> message_{};  ///< libtiff assumes this size for message buffers.
  std::unique_ptr<TIFF, decltype(&TIFFClose)> tiff_{nullptr, TIFFClose};
  Buffer chunk_buffer_;
};

}  // namespace headrace::tiff
