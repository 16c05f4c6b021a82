// Fuzzes every codec. If a file decodes completely, decoding a region must produce the same pixels, with or
// without an index.

#include "fuzz/fuzz.hpp"
#include "image/codecs/decoder.hpp"

namespace headrace::fuzz {
namespace {

std::string copy_region_bytes(const ImageView& pixels, Rect region) {
  std::string bytes;
  for (int y = region.y; y < region.get_bottom(); ++y)
    bytes += as_text({pixels.at(region.x, y), static_cast<size_t>(region.width) * pixels.get_pixel_bytes()});
  return bytes;
}

}  // namespace

void run_target(ByteSpan input) {
  std::vector<uint8_t> file(input.begin(), input.end());
  fix_png_checksums(file);
  // One decoder serves all inputs, as in a loader's thread.
  static Decoder decoder;
  // The input's size selects the options, so that a seed remains a valid file.
  StoredImage image{.file = file,
                    .channel_limit = file.size() % 3 == 0 ? static_cast<int>(file.size() % 5) : 0,
                    .is_raw = file.size() % 7 == 0};
  const Size size = decoder.open(image);
  check_invariant(!Rect::from_size(size).empty(), "an image has pixels");
  if (size.get_area() > 1 << 16) return;
  const Rect region{size.width / 2, size.height / 2, (size.width + 2) / 3, (size.height + 2) / 3};
  const std::string region_bytes = copy_region_bytes(decoder.decode(region), region);
  if (decoder.supports_reduction()) decoder.decode(Rect::from_size(decoder.size(2)), 2);
  check_invariant(copy_region_bytes(decoder.decode_all(), region) == region_bytes,
                  "a decoded region matches the full image");
  const std::vector<uint8_t> index = decoder.build_index();
  image.index = index;
  decoder.open(image);
  check_invariant(copy_region_bytes(decoder.decode(region), region) == region_bytes,
                  "an index changes no pixel");
  decoder.transcode_for_indexing();
}

}  // namespace headrace::fuzz

// libheif 1.15 does not release the buffer that it passes to dav1d if an AVIF's data is corrupt.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" const char* __lsan_default_suppressions() { return "leak:libdav1d\n"; }
