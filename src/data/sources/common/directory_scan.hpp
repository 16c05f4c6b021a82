#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>
#include "data/sources/common/warning_counter.hpp"

// Lists the files of a dataset. Every function in this file throws InputError for invalid input.

namespace headrace {

/// A list of strings in one contiguous buffer. A million std::string objects would use twice the memory.
class StringTable {
 public:
  void add(std::string_view value) {
    text_ += value;
    end_offsets_.push_back(text_.size());
  }
  int64_t size() const { return std::ssize(end_offsets_); }
  std::string_view operator[](int64_t index) const {
    const size_t begin = index == 0 ? 0 : end_offsets_[index - 1];
    return std::string_view(text_).substr(begin, end_offsets_[index] - begin);
  }

 private:
  std::string text_;
  std::vector<size_t> end_offsets_;
};

/// Returns whether the extension of `name` makes the file a sample. JPEG XL files are samples, and fail with
/// an error that names their format.
bool has_image_extension(std::string_view name);
/// Like `has_image_extension`, but false for .npy, which is also the format of embeddings and statistics.
bool has_encoded_image_extension(std::string_view name);
/// Returns whether any component of the relative `path` is hidden, or is metadata from a file manager or an
/// archiver.
bool is_hidden_or_system_path(std::string_view path);

/// Counts the files of a dataset that are ignored, and the samples whose image format is unsupported.
class IgnoredFileCounter {
 public:
  /// Records a file that is used as a sample.
  void add_sample(std::string_view path);
  /// Records a file that is excluded from the dataset.
  void add_ignored(std::string_view path);
  /// Returns the messages for `Source::get_warnings`, or an empty list if there is nothing to report.
  std::vector<std::string> get_warnings() const;

 private:
  WarningCounter unsupported_images_;
  WarningCounter ignored_images_;
  WarningCounter ignored_files_;
};

/// The sorted entry names of one directory, without hidden and system files. A symbolic link is classified by
/// its target.
struct DirectoryEntries {
  std::vector<std::string> directories;
  std::vector<std::string> files;
};
DirectoryEntries list_directory(const std::filesystem::path& directory);

/// Returns the paths, relative to `root`, of all files under `root / subdirectory` except hidden and system
/// files. It follows symbolic links. The order is torchvision's: by directory path, then by file name.
/// Sidecars, the .npy files that accompany encoded images, are omitted and recorded in `file_counter`.
StringTable list_files_recursively(const std::filesystem::path& root, const std::string& subdirectory = "",
                                   IgnoredFileCounter* file_counter = nullptr);

/// Appends the image files under `root / subdirectory` to `images`, and records every file in `file_counter`.
void collect_images(const std::filesystem::path& root, const std::string& subdirectory, StringTable& images,
                    IgnoredFileCounter& file_counter);

}  // namespace headrace
