#include "fuzz/fuzz.hpp"

#include <libdeflate.h>
#include <unistd.h>

#include <fstream>
#include <set>
#include <utility>

#include "core/error.hpp"
#include "image/codecs/decoder.hpp"
#include "image/visualization/rgb_image.hpp"

namespace headrace::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr int64_t max_sample_count = 16;
constexpr int64_t max_pixel_count = 1 << 18;

std::set<fs::path> written_paths;

void read_pixels(const ImageView& pixels) {
  std::string row;
  for (int y = pixels.region.y; y < pixels.region.get_bottom(); ++y)
    row = as_text(
        {pixels.at(pixels.region.x, y), static_cast<size_t>(pixels.region.width) * pixels.channel_count});
}

void read_sample(const Source& source, int64_t index) {
  source.get_sample_name(index);
  source.get_label(index);
  source.get_boxes(index);
  source.get_text(index);
  Buffer buffer;
  const Sample sample = source.read_sample(index, buffer);
  read_pixels(sample.targets.mask);
  Decoder decoder;
  const Size size = decoder.open(sample.image);
  if (size.get_area() > max_pixel_count) return;
  read_pixels(decoder.decode({size.width / 2, size.height / 2, 1, 1}));
  read_pixels(decoder.decode_all());
}

template <class Function>
void ignore_input_error(const Function& function) {
  try {
    function();
  } catch (const InputError& error) {
    check_invariant(*error.what() != '\0', "an InputError has a message");
  }
}

}  // namespace

fs::path write_input_file(const std::string& name, ByteSpan content) {
  const fs::path scratch_directory = fs::temp_directory_path() / fmt::format("headrace-fuzz-{}", getpid());
  setenv("HEADRACE_CACHE", (scratch_directory / ".cache").c_str(), 1);
  const fs::path path = scratch_directory / name;
  fs::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << as_text(content);
  return *written_paths.insert(path).first;
}

fs::path write_image(const std::string& name) {
  static const std::string file = encode_png(Mask{.labels = std::vector<uint16_t>(48), .size = {8, 6}});
  return write_input_file(name, as_bytes(file));
}

void fix_png_checksums(std::span<uint8_t> file) {
  if (!as_text(file).starts_with("\x89PNG")) return;
  for (size_t offset = 8, length = 0; offset + 12 <= file.size(); offset += length + 12) {
    length = size_t{file[offset]} << 24 | file[offset + 1] << 16 | file[offset + 2] << 8 | file[offset + 3];
    if (offset + length + 12 > file.size()) return;
    const uint32_t checksum = __builtin_bswap32(libdeflate_crc32(0, &file[offset + 4], length + 4));
    std::memcpy(&file[offset + length + 8], &checksum, sizeof checksum);
  }
}

void read_samples(const Source& source) {
  source.compute_fingerprint();
  source.get_warnings();
  for (int64_t index = 0; index < std::min(source.size(), max_sample_count); ++index)
    ignore_input_error([&] { read_sample(source, index); });
}

void check_invariant(bool condition, const char* description) {
  if (!condition) fail("invariant violated: {}", description);
}

}  // namespace headrace::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace headrace::fuzz;
  for (const auto& path : std::exchange(written_paths, {})) std::filesystem::remove(path);
  ignore_input_error([&] { run_target({data, size}); });
  return 0;
}
