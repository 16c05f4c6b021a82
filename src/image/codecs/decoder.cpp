#include "image/codecs/decoder.hpp"

#include <array>

#include "core/error.hpp"
#include "image/codecs/alpha.hpp"
#include "image/codecs/samples.hpp"

namespace headrace {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::string_view format;
  size_t offset;
  std::string_view bytes;
  std::unique_ptr<Codec> (*make_codec)() = nullptr;  // Null for a recognized but unsupported format.
};

constexpr std::array signatures{
    Signature{"JPEG", 0, "\xff\xd8\xff", make_jpeg_codec},
    Signature{"PNG", 0, "\x89PNG\r\n\x1a\n", make_png_codec},
    Signature{"WebP", 8, "WEBP", make_webp_codec},
    Signature{"BMP", 0, "BM", make_bmp_codec},
    Signature{"TIFF", 0, "II*\0"sv, make_tiff_codec},
    Signature{"TIFF", 0, "MM\0*"sv, make_tiff_codec},
    Signature{"BigTIFF", 0, "II+\0"sv, make_tiff_codec},
    Signature{"BigTIFF", 0, "MM\0+"sv, make_tiff_codec},
    Signature{"PGM", 0, "P5", make_netpbm_codec},
    Signature{"PPM", 0, "P6", make_netpbm_codec},
    Signature{"NumPy", 0, "\x93NUMPY", make_npy_codec},
    Signature{"AVIF", 4, "ftypavi", make_heif_codec},
    Signature{"HEIC", 4, "ftyphe", make_heif_codec},
    Signature{"HEIC or AVIF", 4, "ftypmif1", make_heif_codec},
    Signature{"plain-text PGM", 0, "P2"},
    Signature{"plain-text PPM", 0, "P3"},
    Signature{"GIF", 0, "GIF8"},
    Signature{"JPEG XL", 0, "\xff\x0a"},
    Signature{"JPEG XL", 4, "JXL "},
    Signature{"JPEG 2000", 4, "jP  "},
};

// Failed downloads and checkouts often leave such contents in an image file.
[[noreturn]] void fail_unknown_format(std::string_view bytes) {
  if (bytes.empty()) fail_input("this file is empty");
  if (bytes.starts_with("version https://git-lfs"))
    fail_input("this file is a Git LFS pointer; run `git lfs pull` to fetch the image");
  if (bytes.starts_with('<')) fail_input("this file is a web page or XML, not an image");
  fail_input("this file is not a JPEG, PNG, WebP, BMP, TIFF, PGM, PPM, AVIF, HEIC or .npy image");
}

void check_decoded_size(const FileHeader& header, int channel_count) {
  if (channel_count > max_channel_count) {
    fail_input(
        "this image has {} channels (bands or pages), which is over the limit of {}; set `channels` to N to "
        "read "
        "only the first N",
        channel_count, max_channel_count);
  }
  check_decoded_bytes(header.size.get_area() * header.channel_count * get_sample_bytes(header.sample_type));
}

}  // namespace

Codec& Decoder::select_codec(ByteSpan file) {
  const std::string_view bytes = as_text(file);
  const auto* match = std::ranges::find_if(signatures, [&](const Signature& signature) {
    return bytes.substr(std::min(signature.offset, bytes.size())).starts_with(signature.bytes);
  });
  if (match == signatures.end()) fail_unknown_format(bytes);
  if (match->make_codec == nullptr)
    fail_input("this image is in {} format, which must first be converted to JPEG or PNG", match->format);
  if (mode_ == DecodeMode::pillow && match->make_codec == make_heif_codec)
    fail_input("this image is in {} format", match->format);
  codecs_.resize(signatures.size());
  std::unique_ptr<Codec>& codec = codecs_[match - signatures.begin()];
  if (!codec) codec = match->make_codec();
  return *codec;
}

Size Decoder::open(StoredImage image, DecodeMode mode) {
  mode_ = mode;
  if (mode == DecodeMode::pillow) image.channel_limit = first_page_color_limit;
  raw_pixels_ = image.pixels;
  codec_ = raw_pixels_.data != nullptr ? nullptr : &select_codec(image.file);
  header_ = codec_ != nullptr ? codec_->open(image)
                              : FileHeader{.size = raw_pixels_.region.size(),
                                           .channel_count = raw_pixels_.channel_count,
                                           .sample_type = raw_pixels_.sample_type};
  if (header_.size.get_area() > max_image_pixel_count) {
    fail_input("this image has {}x{} pixels, which is over the limit of {}", header_.size.width,
               header_.size.height, max_image_pixel_count);
  }
  channel_count_ = header_.channel_count;
  if (codec_ != nullptr) {
    if (header_.has_alpha && !image.is_raw && image.channel_limit != channel_count_) --channel_count_;
    if (image.channel_limit > 0) channel_count_ = std::min(channel_count_, image.channel_limit);
    check_decoded_size(header_, channel_count_);
  }
  if (mode == DecodeMode::pillow && header_.sample_type != SampleType::uint8)
    fail_input("this image has more than 8 bits per channel");
  orientation_ = header_.exif.empty() || mode == DecodeMode::pillow
                     ? Orientation::from_tag(header_.orientation)
                     : Orientation::from_exif(header_.exif);
  return size();
}

Size Decoder::size(int reduction) const {
  return orientation_.transform_size(
      {(header_.size.width + reduction - 1) / reduction, (header_.size.height + reduction - 1) / reduction});
}

ImageView Decoder::decode(Rect region, int reduction) {
  if (codec_ == nullptr) return raw_pixels_;
  const Size stored_size = orientation_.transform_size(size(reduction));
  const Rect stored_region = orientation_.to_stored_region(region, stored_size);
  ImageView pixels = codec_->decode(stored_region, reduction, decode_buffer_);
  if (pixels.channel_count != channel_count_) {
    std::optional<BackgroundColor> background;
    // An opaque region is the same on any background, so only the others need the entire image.
    if (header_.has_alpha && mode_ != DecodeMode::pillow && !is_opaque(pixels, stored_region)) {
      if (const Rect image_rect = Rect::from_size(stored_size); pixels.region != image_rect)
        pixels = codec_->decode(image_rect, reduction, decode_buffer_);
      background = select_background(pixels);
    }
    pixels = background
                 ? composite_pixels(pixels, stored_region, channel_count_, *background, channel_buffer_)
                 : concatenate_channels({&pixels, 1}, channel_count_, stored_region, channel_buffer_);
  }
  return orientation_.is_identity()
             ? pixels
             : orientation_.copy_oriented(pixels, region, stored_size, oriented_buffer_);
}

}  // namespace headrace
