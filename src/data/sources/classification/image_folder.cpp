// Reads a directory of class directories in torchvision's ImageFolder order, or a directory of unlabeled
// images.

#include <map>

#include "data/sources/classification/image_folder.hpp"
#include "data/sources/common/directory_names.hpp"
#include "data/sources/common/directory_scan.hpp"
#include "data/sources/common/error_collector.hpp"
#include "data/sources/file_source.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;

void reject_split_directories(const fs::path& root, const std::vector<std::string>& directories,
                              bool is_format_explicit) {
  const SplitDirectories splits = find_split_directories(directories);
  const bool is_majority = 2 * splits.size() > directories.size();
  if (splits.empty() || (is_format_explicit && !is_majority)) return;
  const auto example = splits.contains("train") ? splits.find("train") : splits.begin();
  fail_input("{} contains splits, not classes; pass one of them, such as {}{}", root.string(),
             (root / example->second).string(),
             is_majority ? "" : ", or set format to folder if they are classes");
}

}  // namespace

bool probe_image_directory(const fs::path& path, const SourceOptions& /*options*/) {
  if (!fs::is_directory(path)) return false;
  const std::vector<std::string> directories = list_directory(path).directories;
  // Some datasets have one directory for each sample or scene, with its images and its masks.
  return directories.empty() ||
         (!has_image_and_annotation_directories(directories) &&
          !has_image_and_annotation_directories(list_directory(path / directories.front()).directories));
}

SourcePtr open_unlabeled_images(const fs::path& directory) {
  StringTable paths;
  IgnoredFileCounter file_counter;
  collect_images(directory, "", paths, file_counter);
  if (paths.size() == 0) {
    const std::vector<std::string> warnings = file_counter.get_warnings();
    fail_input("{} contains no images{}; pass a directory of JPEG, PNG, WebP, BMP or TIFF files",
               directory.string(), warnings.empty() ? "" : " that can be read: " + warnings.front());
  }
  return make_file_source(directory, std::move(paths), {}, {}, file_counter.get_warnings());
}

SourcePtr open_image_directory(const fs::path& path, const SourceOptions& options) {
  const DirectoryEntries entries = list_directory(path);
  if (entries.directories.empty()) return open_unlabeled_images(path);
  reject_split_directories(path, entries.directories, options.format == "folder");

  const std::vector<std::string>& class_names =
      options.class_names.empty() ? entries.directories : options.class_names;
  std::map<std::string_view, int64_t> label_by_name;
  for (int64_t label = 0; label < std::ssize(class_names); ++label)
    label_by_name.emplace(class_names[label], label);
  StringTable paths;
  std::vector<int64_t> labels;
  IgnoredFileCounter file_counter;
  ErrorCollector errors;
  for (const std::string& name : entries.files) file_counter.add_ignored(name);
  for (const std::string& name : entries.directories) {
    collect_images(path, name, paths, file_counter);
    const bool is_empty = paths.size() == std::ssize(labels);
    if (is_empty && options.class_names.empty())
      errors.add(fmt::format("the class directory {} contains no images; add some, or remove it",
                             (path / name).string()));
    if (is_empty) continue;
    if (!label_by_name.contains(name))
      errors.add(
          fmt::format("{} is not a class of the training set; rename or remove it", (path / name).string()));
    labels.resize(paths.size(), label_by_name.emplace(name, -1).first->second);
  }
  errors.throw_unless_validating();
  const int64_t top_level_image_count = std::ranges::count_if(entries.files, has_image_extension);
  if (labels.empty() && top_level_image_count == 0)
    fail_input("the class directories in {} contain no images; add some", path.string());
  // Images outside the class directories are ignored, which must not apply to most of the dataset.
  if (top_level_image_count > std::ssize(labels)) {
    fail_input(
        "{} contains {} images in addition to the {} in its class directories; move them into class "
        "directories, or move the directories out",
        path.string(), top_level_image_count, labels.size());
  }
  return make_file_source(path, std::move(paths), std::move(labels), class_names,
                          file_counter.get_warnings());
}

}  // namespace headrace
