#include "image/codecs/mask_decoder.hpp"

#include <cmath>

#include "core/error.hpp"
#include "image/annotation.hpp"
#include "image/codecs/png_unfilter.hpp"

namespace headrace {
namespace {

bool has_lossy_compression(std::string_view file) {
  return file.starts_with("\xff\xd8\xff") ||
         (file.starts_with("RIFF") && file.find("VP8L") == std::string_view::npos);
}

bool is_gray_ramp(ByteSpan palette) {
  for (size_t i = 0; i < palette.size(); ++i) {
    if (palette[i] != i / 3) return false;
  }
  return true;
}

float load_sample(const ImageView& pixels, int x, int y, int channel) {
  const uint8_t* pixel = pixels.at(x, y);
  if (pixels.sample_type == SampleType::uint8) return pixel[channel];
  if (pixels.sample_type == SampleType::uint16) return reinterpret_cast<const uint16_t*>(pixel)[channel];
  return reinterpret_cast<const float*>(pixel)[channel];
}

// Returns the high bytes of `channel_count` channels, starting at `first_channel`.
ImageView extract_bytes(const ImageView& pixels, int first_channel, int channel_count, Buffer& buffer) {
  const Size size = pixels.region.size();
  const int sample_bytes = get_sample_bytes(pixels.sample_type);
  const int pixel_bytes = pixels.get_pixel_bytes();
  uint8_t* const data = buffer.reserve(size.get_area() * channel_count);
  uint8_t* output = data;
  for (int y = 0; y < size.height; ++y) {
    const uint8_t* input = pixels.at(0, y) + (first_channel + 1) * sample_bytes - 1;
    for (int x = 0; x < size.width; ++x, input += pixel_bytes) {
      for (int c = 0; c < channel_count; ++c) *output++ = input[c * sample_bytes];
    }
  }
  return {data, ptrdiff_t{channel_count} * size.width, channel_count, pixels.region};
}

// Returns the first channel as 16-bit values. Negative values and NaN become `wide_ignore_label`.
ImageView extract_wide_values(const ImageView& pixels, Buffer& buffer) {
  const Size size = pixels.region.size();
  auto* const data = buffer.reserve<uint16_t>(size.get_area());
  uint16_t* output = data;
  for (int y = 0; y < size.height; ++y) {
    for (int x = 0; x < size.width; ++x) {
      const float value = load_sample(pixels, x, y, 0);
      if (value > wide_ignore_label || (value >= 0 && value != std::floor(value))) {
        fail_input("the mask has the value {} at ({}, {}); a label must be an integer from 0 to {}", value, x,
                   y, wide_ignore_label);
      }
      *output++ = value >= 0 ? static_cast<uint16_t>(value) : wide_ignore_label;
    }
  }
  return {reinterpret_cast<const uint8_t*>(data), ptrdiff_t{2} * size.width, 2, pixels.region};
}

bool has_equal_color_channels(const ImageView& pixels) {
  for (int y = 0; y < pixels.region.height; ++y) {
    for (int x = 0; x < pixels.region.width; ++x) {
      const float red = load_sample(pixels, x, y, 0);
      if (red != load_sample(pixels, x, y, 1) || red != load_sample(pixels, x, y, 2)) return false;
    }
  }
  return true;
}

}  // namespace

RawMask MaskDecoder::decode(ByteSpan file) {
  if (file.empty()) fail_input("the mask is empty");
  bool is_single_channel_png = false;
  if (as_text(file).starts_with(png::signature)) {
    png_file_.open(file);
    const int color_type = png_file_.header().color_type;
    is_single_channel_png = color_type == SPNG_COLOR_TYPE_GRAYSCALE || color_type == SPNG_COLOR_TYPE_INDEXED;
  }
  RawMask mask = is_single_channel_png ? decode_single_channel_png() : decode_any_format(file);
  if (is_gray_ramp(mask.palette)) mask.palette = {};
  return mask;
}

RawMask MaskDecoder::decode_any_format(ByteSpan file) {
  decoder_.open({.file = file, .is_raw = true});
  const ImageView pixels = decoder_.decode_all();
  const int value_channel_count = pixels.channel_count - (decoder_.has_alpha() ? 1 : 0);
  const bool is_float = pixels.sample_type == SampleType::float32;
  const bool has_wide_values = pixels.sample_type != SampleType::uint8 &&
                               (value_channel_count != 3 || has_equal_color_channels(pixels));
  if (value_channel_count != 1 && (value_channel_count != 3 || (is_float && !has_wide_values))) {
    fail_input("the mask has {} channels; save it with one channel of class indices, or as 8-bit RGB",
               value_channel_count);
  }
  RawMask mask{.pixels = pixels,
               .palette = decoder_.get_palette(),
               .is_lossy = has_lossy_compression(as_text(file)),
               .has_nodata_value = is_float};
  if (has_wide_values) {
    mask.pixels = extract_wide_values(pixels, value_buffer_);
  } else if (pixels.get_pixel_bytes() != value_channel_count) {
    mask.pixels = extract_bytes(pixels, 0, value_channel_count, value_buffer_);
  }
  if (decoder_.has_alpha() && !is_float)
    mask.alpha = extract_bytes(pixels, value_channel_count, 1, alpha_buffer_);
  return mask;
}

// Most masks have this format. Its rows consist of long runs, for which `unfilter_mask_row` is optimized.
RawMask MaskDecoder::decode_single_channel_png() {
  const spng_ihdr& header = png_file_.header();
  if (png_file_.size().get_area() > max_image_pixel_count) {
    fail_input("the mask has {}x{} pixels, which is over the limit of {}", header.width, header.height,
               max_image_pixel_count);
  }
  const bool is_indexed = header.color_type == SPNG_COLOR_TYPE_INDEXED;
  RawMask mask{.palette = is_indexed ? png_file_.palette() : ByteSpan(),
               .orientation = Orientation::from_exif(png_file_.exif()),
               .is_bilevel = !is_indexed && header.bit_depth == 1};
  const ptrdiff_t row_bytes = (static_cast<ptrdiff_t>(header.width) * header.bit_depth + 7) / 8;
  if (header.bit_depth > 8 || header.interlace_method != 0) {
    mask.pixels = unpack_values(png_file_.decode(SPNG_FMT_PNG, row_bytes, row_buffer_), row_bytes);
    return mask;
  }
  const ptrdiff_t stride = row_bytes + 1;
  uint8_t* rows = png_file_.inflate_rows(stride, row_buffer_) + 1;
  for (uint8_t* row = rows; row < rows + header.height * stride; row += stride) {
    if (!png::unfilter_mask_row(row[-1], static_cast<int>(row_bytes), row - stride, row))
      png::fail_png("a row has an unknown filter");
  }
  mask.pixels = unpack_values(rows, stride);
  return mask;
}

// Expands values of under 8 bits to one byte each.
ImageView MaskDecoder::unpack_values(const uint8_t* rows, ptrdiff_t stride) {
  const Size size = png_file_.size();
  const int bit_depth = png_file_.header().bit_depth;
  if (bit_depth >= 8) return {rows, stride, bit_depth / 8, Rect::from_size(size)};
  uint8_t* const data = value_buffer_.reserve(size.get_area());
  uint8_t* output = data;
  for (const uint8_t* row = rows; row < rows + size.height * stride; row += stride) {
    for (int64_t bit_offset = 0; bit_offset < int64_t{size.width} * bit_depth; bit_offset += bit_depth)
      *output++ = row[bit_offset >> 3] >> (8 - bit_depth - (bit_offset & 7)) & ((1 << bit_depth) - 1);
  }
  return {data, size.width, 1, Rect::from_size(size)};
}

}  // namespace headrace
