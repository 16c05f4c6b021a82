// Reads the binary version of CIFAR-10 and CIFAR-100. A record has one or two label bytes and three color
// planes.

#include "data/sources/classification/cifar.hpp"
#include "core/error.hpp"
#include "core/text/line_reader.hpp"
#include "data/sources/array_source.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;

constexpr Size image_size{32, 32};
constexpr size_t plane_bytes = image_size.get_area();
constexpr size_t image_bytes = 3 * plane_bytes;

// CIFAR-100 stores a coarse label before the fine label.
size_t detect_label_bytes(const fs::path& path, size_t file_bytes) {
  for (const size_t label_bytes : {1, 2}) {
    if (file_bytes > 0 && file_bytes % (label_bytes + image_bytes) == 0) return label_bytes;
  }
  fail_input(
      "{} has {} bytes, which is not an integer number of CIFAR records; download the binary version again",
      path.string(), file_bytes);
}

std::vector<std::string> read_class_names(const fs::path& directory) {
  std::vector<std::string> names;
  for (const char* file_name : {"batches.meta.txt", "fine_label_names.txt"}) {
    if (!names.empty() || !fs::exists(directory / file_name)) continue;
    LineReader lines(directory / file_name);
    for (std::string_view line = lines.read_line(); !line.empty(); line = lines.read_line())
      names.emplace_back(line);
  }
  return names;
}

}  // namespace

std::vector<fs::path> find_cifar_training_files(const fs::path& directory) {
  if (fs::is_regular_file(directory / "train.bin")) return {directory / "train.bin"};
  std::vector<fs::path> files;
  // If any of the five files exists, all are returned, so that a missing one causes an error.
  for (int batch_number = 1; batch_number <= 5; ++batch_number)
    files.push_back(directory / fmt::format("data_batch_{}.bin", batch_number));
  if (std::ranges::none_of(files, [](const fs::path& file) { return fs::is_regular_file(file); }))
    files.clear();
  return files;
}

SourcePtr open_cifar(const fs::path& path, const SourceOptions& options) {
  std::vector<fs::path> files = find_cifar_training_files(path);
  if (files.empty()) files = {path};
  const auto pixels = std::make_shared<std::vector<uint8_t>>();
  ImageArrays arrays{.size = image_size, .owner = pixels, .name = path.string()};
  for (const fs::path& file_path : files) {
    const MappedFile file(file_path);
    const size_t label_bytes = detect_label_bytes(file_path, file.bytes().size());
    for (ByteSpan remaining_bytes = file.bytes(); !remaining_bytes.empty();
         remaining_bytes = remaining_bytes.subspan(label_bytes + image_bytes)) {
      arrays.labels.push_back(remaining_bytes[label_bytes - 1]);
      pixels->resize(pixels->size() + image_bytes);
      uint8_t* destination = pixels->data() + pixels->size() - image_bytes;
      for (size_t i = 0; i < plane_bytes; ++i) {
        for (size_t c = 0; c < 3; ++c)
          destination[3 * i + c] = remaining_bytes[label_bytes + c * plane_bytes + i];
      }
    }
  }
  arrays.images = pixels->data();
  arrays.image_count = std::ssize(arrays.labels);
  return make_array_source(std::move(arrays), options.class_names.empty()
                                                  ? read_class_names(files.front().parent_path())
                                                  : options.class_names);
}

}  // namespace headrace
