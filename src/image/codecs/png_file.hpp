#pragma once

#include <libdeflate.h>
#include <spng.h>

#include <memory>
#include <vector>

#include "core/file_io.hpp"
#include "image/buffer.hpp"
#include "image/pixels.hpp"

namespace headrace::png {

constexpr std::string_view signature = "\x89PNG\r\n\x1a\n";

[[noreturn]] void fail_png(std::string_view reason);

/// Parses the chunks of a PNG for the image and mask decoders. It is not thread-safe. Corrupt data throws
/// InputError with the reason, but without the file name.
class PngFile {
 public:
  /// Validates the critical chunks, up to IEND. `file` must start with the PNG signature, and remain valid
  /// until the next `open`.
  void open(ByteSpan file);

  const spng_ihdr& header() const { return header_; }
  Size size() const { return {static_cast<int>(header_.width), static_cast<int>(header_.height)}; }
  ByteSpan exif() const { return exif_; }
  /// Returns the RGB triple of each palette entry.
  ByteSpan palette() const { return palette_; }
  /// Returns whether the file has a tRNS chunk.
  bool has_transparency() const { return has_transparency_; }

  /// Decompresses a non-interlaced file and returns its rows, still filtered. Each row has `stride` bytes and
  /// starts with its filter type. A row of zeros precedes the first row.
  uint8_t* inflate_rows(ptrdiff_t stride, Buffer& buffer);
  /// Decodes any PNG with libspng into contiguous rows of `stride` bytes.
  uint8_t* decode(spng_format format, ptrdiff_t stride, Buffer& buffer) const;

 private:
  ByteSpan file_;
  spng_ihdr header_{};
  ByteSpan exif_;
  ByteSpan palette_;
  bool has_transparency_ = false;
  std::vector<ByteSpan> idat_chunks_;
  std::vector<uint8_t> compressed_data_;
  std::unique_ptr<libdeflate_decompressor, decltype(&libdeflate_free_decompressor)> decompressor_{
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor};
};

}  // namespace headrace::png
