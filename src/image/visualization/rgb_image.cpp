#include "image/visualization/rgb_image.hpp"

#include <spng.h>

#include <cmath>
#include <cstdio>
#include <memory>

// clang-format off
#include <jpeglib.h>
// clang-format on

#include "core/error.hpp"
#include "image/sample_conversion.hpp"

namespace headrace {
namespace {

constexpr int jpeg_quality = 90;

std::string copy_and_free(void* allocation, size_t size) {
  const std::unique_ptr<void, decltype(&std::free)> owner(allocation, std::free);
  return {static_cast<const char*>(allocation), size};
}

std::string encode_png_pixels(const void* pixels, Size size, int pixel_bytes, spng_plte* palette = nullptr) {
  const std::unique_ptr<spng_ctx, decltype(&spng_ctx_free)> encoder(spng_ctx_new(SPNG_CTX_ENCODER),
                                                                    spng_ctx_free);
  const auto check_status = [](int status) {
    if (status != 0) fail("a PNG cannot be encoded ({})", spng_strerror(status));
  };
  constexpr std::array color_types{SPNG_COLOR_TYPE_INDEXED, SPNG_COLOR_TYPE_GRAYSCALE,
                                   SPNG_COLOR_TYPE_TRUECOLOR};
  spng_ihdr header{.width = static_cast<uint32_t>(size.width),
                   .height = static_cast<uint32_t>(size.height),
                   .bit_depth = static_cast<uint8_t>(pixel_bytes == 2 ? 16 : 8),
                   .color_type = static_cast<uint8_t>(color_types[pixel_bytes - 1])};
  check_status(spng_set_option(encoder.get(), SPNG_ENCODE_TO_BUFFER, 1));
  check_status(spng_set_option(encoder.get(), SPNG_IMG_COMPRESSION_LEVEL, 2));
  check_status(spng_set_ihdr(encoder.get(), &header));
  if (palette != nullptr) check_status(spng_set_plte(encoder.get(), palette));
  check_status(spng_encode_image(encoder.get(), pixels, size.get_area() * pixel_bytes, SPNG_FMT_PNG,
                                 SPNG_ENCODE_FINALIZE));
  size_t file_bytes = 0;
  int status = 0;
  void* file = spng_get_png_buffer(encoder.get(), &file_bytes, &status);
  check_status(status);
  return copy_and_free(file, file_bytes);
}

}  // namespace

RgbImage::RgbImage(const ImageView& view, IntensityRange range) : RgbImage(view.region.size(), {}) {
  const int channel_step = view.channel_count >= 3 ? 1 : 0;
  const double scale = 255 / (range.high - range.low);
  std::vector<float> row(static_cast<size_t>(size.width) * view.channel_count);
  for (int y = 0; y < size.height; ++y) {
    read_samples(view.at(view.region.x, view.region.y + y), view.sample_type, row);
    for (int x = 0; x < size.width; ++x) {
      for (int c = 0; c < 3; ++c) {
        const double level = (row[x * view.channel_count + c * channel_step] - range.low) * scale;
        at(x, y)[c] = level > 0 ? static_cast<uint8_t>(std::lround(std::min(level, 255.0))) : 0;
      }
    }
  }
}

// The label's bits are distributed round-robin over the channels, starting at each channel's highest bit.
Rgb get_class_color(uint16_t label) {
  Rgb color{};
  for (int bit = 0; bit < 16; ++bit) color[bit % 3] |= (label >> bit & 1) << (7 - bit / 3);
  return color;
}

std::string encode_png(const RgbImage& image) {
  return encode_png_pixels(image.pixels.data(), image.size, 3);
}

std::string encode_png(const Mask& mask) {
  if (mask.class_count > ignore_label) return encode_png_pixels(mask.labels.data(), mask.size, 2);
  spng_plte palette{.n_entries = 256};
  for (int label = 0; label < 256; ++label) {
    const Rgb color = get_class_color(label);
    palette.entries[label] = {color[0], color[1], color[2]};
  }
  const std::vector<uint8_t> indices(mask.labels.begin(), mask.labels.end());
  return encode_png_pixels(indices.data(), mask.size, 1, &palette);
}

std::string encode_jpeg(const RgbImage& image) {
  if (std::max(image.size.width, image.size.height) > JPEG_MAX_DIMENSION) {
    fail_input("an image of {}x{} pixels is too large to encode as a JPEG; split it into smaller images",
               image.size.width, image.size.height);
  }
  jpeg_error_mgr error_manager{};
  jpeg_compress_struct encoder{.err = jpeg_std_error(&error_manager)};
  jpeg_create_compress(&encoder);
  unsigned char* file = nullptr;
  unsigned long file_bytes = 0;
  jpeg_mem_dest(&encoder, &file, &file_bytes);
  encoder.image_width = image.size.width;
  encoder.image_height = image.size.height;
  encoder.input_components = 3;
  encoder.in_color_space = JCS_RGB;
  jpeg_set_defaults(&encoder);
  jpeg_set_quality(&encoder, jpeg_quality, TRUE);
  jpeg_start_compress(&encoder, TRUE);
  for (int y = 0; y < image.size.height; ++y) {
    auto* row = const_cast<uint8_t*>(image.at(0, y).data());
    jpeg_write_scanlines(&encoder, &row, 1);
  }
  jpeg_finish_compress(&encoder);
  jpeg_destroy_compress(&encoder);
  return copy_and_free(file, file_bytes);
}

}  // namespace headrace
