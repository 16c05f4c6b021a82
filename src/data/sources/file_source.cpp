// Implements the source with one image file per sample.

#include "data/sources/file_source.hpp"
#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/text/strings.hpp"
#include "data/sources/common/class_labels.hpp"
#include "data/sources/common/directory_scan.hpp"

namespace headrace {
namespace {

constexpr size_t max_file_bytes = size_t{1} << 31;

// A crop of a TIFF or .npy file accesses only a part of it. For a small file, a copy is still faster than a
// mapping.
bool should_map_file(std::string_view path, size_t size_bytes) {
  constexpr size_t min_mapped_bytes = size_t{2} << 20;
  return size_bytes >= min_mapped_bytes &&
         (has_extension(path, "tif") || has_extension(path, "tiff") || has_extension(path, "npy"));
}

class FileSource : public LabeledSource {
 public:
  FileSource(const std::filesystem::path& root, StringTable paths, std::vector<int64_t> labels,
             std::vector<std::string> class_names, std::vector<std::string> warnings)
      : LabeledSource(std::move(labels), std::move(class_names), paths.size()),
        // The root is absolute so that the process may change its working directory.
        root_((std::filesystem::current_path() / root / "").string()),
        paths_(std::move(paths)),
        warnings_(std::move(warnings)) {}

  std::vector<std::string> get_warnings() const override { return warnings_; }

  std::string get_sample_name(int64_t index) const override {
    const std::string_view path = paths_[index];
    return path.starts_with('/') ? std::string(path) : std::string(root_).append(path);
  }

  Sample read_sample(int64_t index, Buffer& buffer) const override {
    const std::string path = get_sample_name(index);
    const InputFile file(path.c_str());
    if (file.size() > max_file_bytes)
      fail_input("{} is over the limit of {} bytes for an image", path, max_file_bytes);
    if (should_map_file(path, file.size())) {
      const auto mapping = std::make_shared<const MappedFile>(path);
      buffer.retain_owner(mapping);
      return {.image = {.file = mapping->bytes()}, .targets = {.label = get_label(index)}};
    }
    uint8_t* bytes = buffer.reserve(file.size());
    file.read_all(bytes);
    return {.image = {.file = {bytes, file.size()}}, .targets = {.label = get_label(index)}};
  }

  StorageHash hash_storage(int64_t index) const override {
    std::error_code error;  // A missing file yields the size -1.
    return {"files", std::filesystem::file_size(get_sample_name(index), error)};
  }

  uint64_t compute_fingerprint() const override {
    Hasher hasher = hash_labels();
    for (int64_t i = 0; i < size(); ++i) hasher.add(as_bytes(paths_[i].substr(paths_[i].rfind('/') + 1)));
    return hasher.value();
  }

 private:
  std::string root_;
  StringTable paths_;
  std::vector<std::string> warnings_;
};

}  // namespace

SourcePtr make_file_source(const std::filesystem::path& root, StringTable paths, std::vector<int64_t> labels,
                           std::vector<std::string> class_names, std::vector<std::string> warnings) {
  return std::make_shared<FileSource>(root, std::move(paths), std::move(labels), std::move(class_names),
                                      std::move(warnings));
}

SourcePtr make_file_source(const std::vector<std::string>& paths, std::vector<int64_t> labels) {
  StringTable table;
  for (const std::string& path : paths) table.add(path);
  return make_file_source("", std::move(table), std::move(labels), {});
}

}  // namespace headrace
