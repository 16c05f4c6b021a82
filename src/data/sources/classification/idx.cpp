// Reads MNIST's IDX files, uncompressed or gzipped.

#include "data/sources/classification/idx.hpp"
#include "core/error.hpp"
#include "data/cache/decompression_cache.hpp"
#include "data/sources/array_source.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;

struct IdxArray {
  std::vector<int64_t> shape;
  std::shared_ptr<MappedFile> file;
  const uint8_t* values = nullptr;
};

IdxArray read_idx(const fs::path& path, size_t min_rank, size_t max_rank) {
  constexpr size_t word_bytes = 4;
  constexpr uint8_t uint8_type_code = 8;
  IdxArray array{.file = std::make_shared<MappedFile>(path)};
  const bool is_compressed = has_compression_header(array.file->bytes());
  const std::string magic = is_compressed ? decompress_prefix(array.file->bytes(), word_bytes)
                                          : std::string(as_text(array.file->bytes()).substr(0, word_bytes));
  const auto require_intact = [&](bool is_valid) {
    if (!is_valid) fail_input("{} is truncated or corrupt; download it again", path.string());
  };
  require_intact(magic.size() == word_bytes);
  const size_t rank = static_cast<uint8_t>(magic[3]);
  if (magic[0] != 0 || magic[1] != 0 || magic[2] != uint8_type_code || rank < min_rank || rank > max_rank) {
    fail_input("{} is not an IDX file of 8-bit {}; check the path", path.string(),
               max_rank == 1 ? "labels" : "images");
  }
  if (is_compressed) {
    // The mapping stays valid if the copy is evicted later.
    const CacheHold hold;
    const DecompressedFile decompressed_file = decompress_to_cache(path, hold);
    shrink_cache();
    require_intact(decompressed_file.is_complete);
    array.file = std::make_shared<MappedFile>(decompressed_file.path);
  }
  ByteSpan remaining_bytes = array.file->bytes().subspan(word_bytes);
  require_intact(remaining_bytes.size() >= rank * word_bytes);
  double declared_bytes = 1;
  for (size_t axis = 0; axis < rank; ++axis, remaining_bytes = remaining_bytes.subspan(word_bytes)) {
    array.shape.push_back(int64_t{remaining_bytes[0]} << 24 | remaining_bytes[1] << 16 |
                          remaining_bytes[2] << 8 | remaining_bytes[3]);
    declared_bytes *= static_cast<double>(array.shape.back());
  }
  if (declared_bytes == 0 || declared_bytes != static_cast<double>(remaining_bytes.size()) ||
      std::ranges::max(array.shape) > INT32_MAX) {
    fail_input("{} declares {} bytes but contains {}, so it is truncated or corrupt; download it again",
               path.string(), declared_bytes, remaining_bytes.size());
  }
  array.values = remaining_bytes.data();
  return array;
}

// Returns an empty path if the file name does not contain "images". The dataset is then unlabeled.
fs::path get_labels_path(const fs::path& images_path) {
  std::string name = images_path.filename().string();
  const size_t images_offset = name.rfind("images");
  if (images_offset == std::string::npos) return {};
  name.replace(images_offset, 6, "labels");
  if (const size_t idx_offset = name.find("idx", images_offset); idx_offset != std::string::npos &&
                                                                 idx_offset + 3 < name.size() &&
                                                                 std::isdigit(name[idx_offset + 3]) != 0) {
    name[idx_offset + 3] = '1';
  }
  return images_path.parent_path() / name;
}

}  // namespace

std::vector<fs::path> find_idx_training_files(const fs::path& directory) {
  for (const char* name :
       {"train-images-idx3-ubyte", "train-images.idx3-ubyte", "train-images-idx3-ubyte.gz"}) {
    if (fs::is_regular_file(directory / name)) return {directory / name};
  }
  return {};
}

SourcePtr open_idx(const fs::path& path, const SourceOptions& options) {
  const std::vector<fs::path> training_files = find_idx_training_files(path);
  const fs::path& file = training_files.empty() ? path : training_files.front();
  const IdxArray images = read_idx(file, 3, 4);
  ImageArrays arrays{.images = images.values,
                     .image_count = images.shape[0],
                     .size = {static_cast<int>(images.shape[2]), static_cast<int>(images.shape[1])},
                     .channel_count = images.shape.size() == 4 ? static_cast<int>(images.shape[3]) : 1,
                     .owner = images.file,
                     .name = file.string()};
  if (const fs::path labels_path = get_labels_path(file); !labels_path.empty()) {
    const IdxArray labels = read_idx(labels_path, 1, 1);
    if (labels.shape[0] != arrays.image_count) {
      fail_input("{} has {} labels for the {} images of {}; use matching image and label files",
                 labels_path.string(), labels.shape[0], arrays.image_count, file.string());
    }
    arrays.labels.assign(labels.values, labels.values + arrays.image_count);
  }
  return make_array_source(std::move(arrays), options.class_names);
}

}  // namespace headrace
