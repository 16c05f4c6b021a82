#include "image/codecs/orientation.hpp"

#include <libexif/exif-data.h>

#include <string>

#include "image/codecs/samples.hpp"

namespace headrace {

Orientation Orientation::from_exif(ByteSpan exif) {
  if (exif.empty()) return {};
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> data(exif_data_new(), exif_data_unref);
  if (!data) throw std::bad_alloc();
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  const std::string block = std::string("Exif\0\0", 6).append(as_text(exif));
  exif_data_load_data(data.get(), as_bytes(block).data(), block.size());
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->size < 2) return {};
  const ExifByteOrder byte_order = exif_data_get_byte_order(data.get());
  return from_tag(entry->format == EXIF_FORMAT_LONG ? exif_get_long(entry->data, byte_order)
                                                    : exif_get_short(entry->data, byte_order));
}

Orientation Orientation::from_tag(uint32_t tag) {
  return {.is_transposed = tag >= 5 && tag <= 8,
          .flip_x = tag == 2 || tag == 3 || tag == 7 || tag == 8,
          .flip_y = tag == 3 || tag == 4 || tag == 6 || tag == 7};
}

Rect Orientation::to_stored_region(Rect region, Size stored_size) const {
  if (is_transposed) region = {region.y, region.x, region.height, region.width};
  if (flip_x) region.x = stored_size.width - region.get_right();
  if (flip_y) region.y = stored_size.height - region.get_bottom();
  return region;
}

ImageView Orientation::copy_oriented(const ImageView& pixels, Rect region, Size stored_size,
                                     Buffer& buffer) const {
  const Rect corner = to_stored_region({region.x, region.y, 1, 1}, stored_size);
  const int pixel_bytes = pixels.get_pixel_bytes();
  ptrdiff_t step_x = flip_x ? -pixel_bytes : pixel_bytes;
  ptrdiff_t step_y = flip_y ? -pixels.stride : pixels.stride;
  if (is_transposed) std::swap(step_x, step_y);
  const uint8_t* source = pixels.at(corner.x, corner.y);
  const MutableImageView output(region, pixels.channel_count, pixels.sample_type, buffer);
  // Copies in square tiles, so that a transpose has good cache locality.
  constexpr int tile_size = 64;
  for (int top = 0; top < region.height; top += tile_size) {
    for (int x = 0; x < region.width; x += tile_size) {
      for (int y = top; y < std::min(top + tile_size, region.height); ++y) {
        copy_strided_pixels(source + y * step_y + x * step_x, step_x,
                            output.get_mutable_pixel(region.x + x, region.y + y), pixel_bytes, pixel_bytes,
                            std::min(tile_size, region.width - x));
      }
    }
  }
  return output;
}

}  // namespace headrace
