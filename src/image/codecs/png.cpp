// Decodes PNG with libspng. 16-bit samples keep their stored values; sBIT is ignored, as in Pillow and
// OpenCV.
//
// Non-interlaced files of 8 or 16 bits, which include nearly all photographs, use a path that is over twice
// as fast: libdeflate decompresses them, and rows are unfiltered only up to the region's bottom and right
// edges.

#include "image/codecs/codec.hpp"
#include "image/codecs/png_file.hpp"
#include "image/codecs/png_unfilter.hpp"
#include "image/codecs/samples.hpp"

namespace headrace {
namespace {

class PngCodec : public Codec {
 public:
  FileHeader open(const StoredImage& image) override {
    file_.open(image.file);
    const int color_type = file_.header().color_type;
    const int bit_depth = file_.header().bit_depth;
    const bool is_gray =
        color_type == SPNG_COLOR_TYPE_GRAYSCALE || color_type == SPNG_COLOR_TYPE_GRAYSCALE_ALPHA;
    // A color key differs from every visible color, so only the tRNS chunk of a palette can hold content.
    has_alpha_ = color_type == SPNG_COLOR_TYPE_GRAYSCALE_ALPHA ||
                 color_type == SPNG_COLOR_TYPE_TRUECOLOR_ALPHA ||
                 (color_type == SPNG_COLOR_TYPE_INDEXED && file_.has_transparency());
    is_expanded_to_rgb_ =
        bit_depth < 8 || color_type == SPNG_COLOR_TYPE_INDEXED || (bit_depth == 8 && is_gray && has_alpha_);
    channel_count_ = (is_gray && !is_expanded_to_rgb_ ? 1 : 3) + (has_alpha_ ? 1 : 0);
    format_ = {.bit_depth = std::max(bit_depth, 8), .is_big_endian = true};
    return {.size = file_.size(),
            .channel_count = channel_count_,
            .exif = file_.exif(),
            .sample_type = format_.get_decoded_type(),
            .has_alpha = has_alpha_};
  }

  ImageView decode(Rect region, int /*reduction*/, Buffer& buffer) override {
    const Rect image_rect = Rect::from_size(file_.size());
    // Decoder may need the entire alpha channel, and a second call would decompress the file again.
    if (has_alpha_) region = image_rect;
    const int pixel_bytes = static_cast<int>(format_.get_row_bytes(channel_count_));
    ptrdiff_t stride = ptrdiff_t{image_rect.width} * pixel_bytes;
    uint8_t* rows = nullptr;
    if (is_expanded_to_rgb_) {
      rows = file_.decode(has_alpha_ ? SPNG_FMT_RGBA8 : SPNG_FMT_RGB8, stride, buffer);
    } else if (file_.header().interlace_method != 0) {
      rows = file_.decode(SPNG_FMT_RAW, stride, buffer);
    } else {
      ++stride;  // Each row starts with its filter type.
      rows = file_.inflate_rows(stride, buffer) + 1;
      for (int y = 0; y < region.get_bottom(); ++y) {
        uint8_t* row = rows + y * stride;
        if (!png::unfilter_row(row[-1], pixel_bytes, region.get_right(), row - stride, row))
          png::fail_png("a row has an unknown filter");
      }
    }
    return decode_samples({rows, stride, channel_count_, image_rect, format_}, region, sample_buffer_);
  }

 private:
  png::PngFile file_;
  SampleFormat format_;
  int channel_count_ = 3;
  bool has_alpha_ = false;
  bool is_expanded_to_rgb_ = false;
  Buffer sample_buffer_;
};

}  // namespace

std::unique_ptr<Codec> make_png_codec() { return std::make_unique<PngCodec>(); }

}  // namespace headrace
