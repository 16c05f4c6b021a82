#include "data/sources/common/directory_scan.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <span>

#include "core/error.hpp"
#include "core/text/strings.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;
using ExtensionList = std::span<const std::string_view>;

constexpr auto supported_extensions =
    std::to_array<std::string_view>({"jpg", "jpeg", "png", "jpe", "jfif", "webp", "bmp", "tif", "tiff", "ppm",
                                     "pgm", "avif", "heic", "heif"});
// Phones and browsers save photos in this format. Ignoring them would silently drop samples.
constexpr auto unsupported_extensions = std::to_array<std::string_view>({"jxl"});
// Files in these formats are usually raw originals or artwork next to the samples. torchvision ignores them
// too.
constexpr auto ignored_image_extensions =
    std::to_array<std::string_view>({"gif", "jp2", "j2k", "svg", "psd", "exr", "hdr", "tga", "ico", "pbm",
                                     "pnm", "dcm", "dng", "cr2", "cr3", "nef", "arw", "orf", "raf", "rw2"});
constexpr auto system_file_names = std::to_array<std::string_view>(
    {"__macosx", "__pycache__", "@eadir", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"});
// Among images, .npy files are usually features or caches. If there are more, the images are only previews.
constexpr int64_t max_sidecars_per_image = 4;

bool has_any_extension(std::string_view name, ExtensionList extensions) {
  return std::ranges::any_of(extensions,
                             [&](std::string_view extension) { return has_extension(name, extension); });
}

void walk_directory(const fs::path& root, const std::string& directory,
                    std::map<std::string, std::vector<std::string>>& files_by_directory) {
  DirectoryEntries entries = list_directory(root / directory);
  files_by_directory[directory] = std::move(entries.files);
  for (const std::string& name : entries.directories) {
    const fs::path child = fs::path(directory) / name;
    for (fs::path ancestor = child; fs::is_symlink(root / child) && !ancestor.empty();) {
      ancestor = ancestor.parent_path();
      if (fs::equivalent(root / child, root / ancestor))
        fail_input("{} links to a directory that contains it; remove the link", (root / child).string());
    }
    walk_directory(root, child.string(), files_by_directory);
  }
}

}  // namespace

bool has_image_extension(std::string_view name) {
  return has_encoded_image_extension(name) || has_extension(name, "npy");
}

bool has_encoded_image_extension(std::string_view name) {
  return has_any_extension(name, supported_extensions) || has_any_extension(name, unsupported_extensions);
}

bool is_hidden_or_system_path(std::string_view path) {
  while (!path.empty()) {
    const std::string_view component = path.substr(0, path.find('/'));
    if (component.starts_with('.') && component != "." && component != "..") return true;
    if (std::ranges::any_of(system_file_names,
                            [&](std::string_view name) { return equals_ignoring_case(component, name); }))
      return true;
    path.remove_prefix(std::min(component.size() + 1, path.size()));
  }
  return false;
}

void IgnoredFileCounter::add_sample(std::string_view path) {
  if (has_any_extension(path, unsupported_extensions)) unsupported_images_.add(path);
}

void IgnoredFileCounter::add_ignored(std::string_view path) {
  (has_encoded_image_extension(path) || has_any_extension(path, ignored_image_extensions) ? ignored_images_
                                                                                          : ignored_files_)
      .add(path);
}

std::vector<std::string> IgnoredFileCounter::get_warnings() const {
  std::vector<std::string> warnings;
  const auto append_warning = [&](const WarningCounter& counter, std::string_view singular,
                                  std::string_view plural, std::string_view hint) {
    if (counter.count() > 0)
      warnings.push_back(fmt::format("{} {} ({}){}", counter.count(),
                                     counter.count() == 1 ? singular : plural, counter.format_locations(),
                                     hint));
  };
  append_warning(unsupported_images_, "image is in a format that cannot be read",
                 "images are in a format that cannot be read", "; convert to JPEG or PNG");
  append_warning(ignored_images_, "image is ignored because of its format or location",
                 "images are ignored because of their format or location", "");
  append_warning(ignored_files_, "file is not an image and is ignored",
                 "files are not images and are ignored", "");
  return warnings;
}

DirectoryEntries list_directory(const fs::path& directory) {
  DirectoryEntries entries;
  std::error_code error;
  for (fs::directory_iterator entry(directory, error), end; !error && entry != end; entry.increment(error)) {
    std::string name = entry->path().filename().string();
    if (is_hidden_or_system_path(name)) continue;
    std::error_code link_error;
    (entry->is_directory(link_error) ? entries.directories : entries.files).push_back(std::move(name));
  }
  if (error)
    fail_input("{} cannot be read as a directory ({}); check the path", directory.string(), error.message());
  std::ranges::sort(entries.directories);
  std::ranges::sort(entries.files);
  return entries;
}

StringTable list_files_recursively(const fs::path& root, const std::string& subdirectory,
                                   IgnoredFileCounter* file_counter) {
  std::map<std::string, std::vector<std::string>> files_by_directory;
  walk_directory(root, subdirectory, files_by_directory);
  int64_t image_count = 0;
  int64_t array_count = 0;
  const auto is_array_file = [](std::string_view name) { return has_extension(name, "npy"); };
  for (const auto& [directory, names] : files_by_directory)
    array_count += std::ranges::count_if(names, is_array_file);
  for (const auto& [directory, names] : files_by_directory)
    image_count += array_count > 0 ? std::ranges::count_if(names, has_encoded_image_extension) : 0;
  const bool has_sidecars = array_count > 0 && array_count <= max_sidecars_per_image * image_count;

  StringTable paths;
  for (const auto& [directory, names] : files_by_directory) {
    for (const std::string& name : names) {
      const std::string path = directory.empty() ? name : fmt::format("{}/{}", directory, name);
      if (!has_sidecars || !is_array_file(name))
        paths.add(path);
      else if (file_counter != nullptr)
        file_counter->add_ignored(path);
    }
  }
  return paths;
}

void collect_images(const fs::path& root, const std::string& subdirectory, StringTable& images,
                    IgnoredFileCounter& file_counter) {
  const StringTable files = list_files_recursively(root, subdirectory, &file_counter);
  for (int64_t i = 0; i < files.size(); ++i) {
    if (has_image_extension(files[i])) {
      images.add(files[i]);
      file_counter.add_sample(files[i]);
    } else {
      file_counter.add_ignored(files[i]);
    }
  }
}

}  // namespace headrace
