#include "data/sources/detection/annotation_files.hpp"

#include <future>
#include <map>
#include <set>
#include <utility>

#include "core/parallel_for.hpp"
#include "core/system_resources.hpp"
#include "core/text/strings.hpp"
#include "data/sources/common/directory_names.hpp"
#include "data/sources/common/error_collector.hpp"
#include "data/sources/common/split_names.hpp"
#include "data/sources/common/warning_counter.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;
using DirectoryNames = std::span<const std::string_view>;

constexpr auto image_directory_names =
    std::to_array<std::string_view>({"images", "Images", "JPEGImages", "IMAGES"});
constexpr auto label_directory_names = std::to_array<std::string_view>(
    {"labels", "Labels", "LABELS", "annotations", "Annotations", "ANNOTATIONS"});
constexpr auto non_label_file_names = std::to_array<std::string_view>(
    {"classes.txt", "labels.txt", "_classes.txt", "readme.txt", "readme.dataset.txt", "readme.roboflow.txt"});

// The number of files that are read between two error checks, and the minimum number that justifies a thread.
constexpr int64_t files_per_block = 4096;
constexpr int64_t min_files_per_thread = 256;

std::vector<fs::path> replace_last_component(const fs::path& directory, DirectoryNames old_names,
                                             DirectoryNames new_names) {
  std::vector<fs::path> directories;
  fs::path relative_path;
  for (fs::path ancestor = directory; ancestor.has_relative_path(); ancestor = ancestor.parent_path()) {
    if (std::ranges::count(old_names, ancestor.filename().native()) == 0) {
      relative_path = relative_path.empty() ? ancestor.filename() : ancestor.filename() / relative_path;
      continue;
    }
    for (const std::string_view name : new_names) {
      const fs::path candidate = relative_path.empty() ? ancestor.parent_path() / name
                                                       : ancestor.parent_path() / name / relative_path;
      if (std::error_code error; fs::is_directory(candidate, error)) directories.push_back(candidate);
    }
    break;
  }
  return directories;
}

// The label files that correspond to one image directory.
struct LabelDirectory {
  struct File {
    std::string name;
    std::string_view image_directory;  // Empty until an image is paired with the file.
  };

  std::string path;
  std::map<std::string, File, std::less<>> files_by_stem;
  bool has_paired_file = false;
};

std::vector<fs::path> list_candidate_directories(const SplitImages& images, const fs::path& directory) {
  if (!images.labels_root.empty()) {
    const fs::path relative_path = directory.lexically_relative(images.images_root);
    return {relative_path == "." ? images.labels_root : images.labels_root / relative_path,
            images.labels_root};
  }
  std::vector<fs::path> directories = find_label_directories(directory);
  directories.push_back(directory);
  return directories;
}

// Finds the label directory of each image directory, and lists each label directory only once.
class LabelDirectoryCache {
 public:
  LabelDirectoryCache(const SplitImages& images, LabelFormat label_format)
      : images_(images), label_format_(label_format) {}

  LabelDirectory& get_label_directory(std::string_view image_directory) {
    LabelDirectory*& selected_directory = by_image_directory_[image_directory];
    if (selected_directory != nullptr) return *selected_directory;
    for (const fs::path& path : list_candidate_directories(images_, image_directory)) {
      const auto [entry, inserted] = directories_by_path.try_emplace(path.native(), LabelDirectory{path});
      selected_directory = &entry->second;
      for (const std::string& name :
           inserted ? list_label_files(path, label_format_) : std::vector<std::string>())
        selected_directory->files_by_stem.try_emplace(std::string(strip_extension(name)),
                                                      LabelDirectory::File{name});
      if (!selected_directory->files_by_stem.empty()) break;
    }
    return *selected_directory;
  }

  std::map<std::string, LabelDirectory> directories_by_path;

 private:
  const SplitImages& images_;
  LabelFormat label_format_;
  std::map<std::string_view, LabelDirectory*> by_image_directory_;
};

// Returns the number of boxes removed.
size_t remove_duplicate_boxes(std::vector<Box>& boxes) {
  const auto make_key = [](const Box& box) {
    return std::tuple(box.left, box.top, box.right, box.bottom, box.label, box.is_crowd);
  };
  std::set<decltype(make_key(Box()))> seen_keys;
  return std::erase_if(boxes, [&](const Box& box) { return !seen_keys.insert(make_key(box)).second; });
}

void sort_classes(DetectionAnnotations& annotations, const std::map<std::string, int64_t>& label_by_name) {
  std::vector<int64_t> sorted_labels(label_by_name.size());
  for (const auto& [name, label] : label_by_name) {
    sorted_labels[label] = std::ssize(annotations.class_names);
    annotations.class_names.push_back(name);
  }
  for (Box& box : annotations.boxes) box.label = sorted_labels[box.label];
}

}  // namespace

void SplitImages::add_directory(const fs::path& directory) {
  const StringTable files = list_files_recursively(directory);
  const std::string prefix = directory / "";
  const int64_t initial_count = paths.size();
  IgnoredFileCounter file_counter;
  for (int64_t i = 0; i < files.size(); ++i) {
    const std::string_view file = files[i];
    if (has_image_extension(file)) {
      paths.add(std::string(prefix).append(file));
      file_counter.add_sample(file);
    } else if (!has_extension(file, yolo_label_format.extension) &&
               !has_extension(file, voc_label_format.extension)) {
      file_counter.add_ignored(file);
    }
  }
  if (paths.size() == initial_count)
    fail_input("{} contains no images; pass the image directory", directory.string());
  std::ranges::move(file_counter.get_warnings(), std::back_inserter(warnings));
}

bool is_image_directory_name(std::string_view name) {
  return std::ranges::count(image_directory_names, name) > 0;
}

std::string_view parse_split_directory_name(std::string_view name) {
  const SplitWords words = parse_split_words(name);
  const auto is_content_word = [](const std::string& word) {
    return has_image_word(word) || has_annotation_word(word);
  };
  return std::ranges::all_of(words.other_words, is_content_word) ? words.split : "";
}

void check_annotations_split(const fs::path& path, const SourceOptions& options) {
  const fs::path directory = (fs::path(options.annotations_path) / "").lexically_normal().parent_path();
  std::string_view split = parse_split_directory_name(directory.filename().native());
  if (split.empty() && has_annotation_word(directory.filename().native()))
    split = parse_split_directory_name(directory.parent_path().filename().native());
  if (split.empty() || split == "trainval" || split == options.split || options.split == "train") return;
  fail_input(
      "annotations is {0}, which has the labels of the {1} split, but the {2} split of {3} is read; pass "
      "that split's label directory, which in a recipe is data.{2}_annotations",
      options.annotations_path, split, options.split, path.string());
}

std::vector<fs::path> find_label_directories(const fs::path& directory) {
  return replace_last_component(directory, image_directory_names, label_directory_names);
}

std::vector<fs::path> find_image_directories(const fs::path& directory) {
  return replace_last_component(directory, label_directory_names, image_directory_names);
}

std::vector<std::string> list_label_files(const fs::path& directory, LabelFormat label_format) {
  if (!fs::is_directory(directory)) return {};
  std::vector<std::string> files = list_directory(directory).files;
  std::erase_if(files, [&](const std::string& name) {
    return !has_extension(name, label_format.extension) ||
           std::ranges::any_of(non_label_file_names, [&](std::string_view other_name) {
             return equals_ignoring_case(name, other_name);
           });
  });
  return files;
}

ImageLabelPairs::ImageLabelPairs(SplitImages images, LabelFormat label_format)
    : warnings_(std::move(images.warnings)) {
  LabelDirectoryCache directories(images, label_format);
  WarningCounter background_images;
  for (int64_t i = 0; i < images.paths.size(); ++i) {
    const std::string_view image_path = images.paths[i];
    const size_t slash_index = image_path.rfind('/');
    const std::string_view image_directory = image_path.substr(0, slash_index);
    LabelDirectory& directory = directories.get_label_directory(image_directory);
    auto file = directory.files_by_stem.find(strip_extension(image_path.substr(slash_index + 1)));
    if (file == directory.files_by_stem.end())
      file = directory.files_by_stem.find(image_path.substr(slash_index + 1));
    if (file == directory.files_by_stem.end()) {
      label_paths_.add("");
      background_images.add(image_path);
      continue;
    }
    if (const auto previous_directory = std::exchange(file->second.image_directory, image_directory);
        !previous_directory.empty() && previous_directory != image_directory) {
      fail_input(
          "{}/{} matches both {} and an image in {}; mirror the image subdirectories in the label directory",
          directory.path, file->second.name, image_path, previous_directory);
    }
    label_paths_.add(directory.path + "/" + file->second.name);
    if (!std::exchange(directory.has_paired_file, true)) label_directories_.push_back(directory.path);
  }
  if (label_directories_.empty()) {
    const fs::path image_path = images.paths[0];
    fail_input(
        "no image has a label file, such as {}.{} for {}; put the label files next to the images or in a "
        "directory `labels` next to `images`, or set the option `annotations` to their directory",
        image_path.stem().string(), label_format.extension, image_path.string());
  }
  background_images.append_warning(warnings_, "image has no label file, and counts as background",
                                   "images have no label file, and count as background");

  // A list file selects only some of a directory's images, so the labels of the others do not count as
  // unpaired.
  WarningCounter unpaired_labels;
  for (const auto& [path, directory] : directories.directories_by_path) {
    for (const auto& [stem, file] : directory.files_by_stem) {
      if (file.image_directory.empty() && images.has_complete_directories)
        unpaired_labels.add(directory.path + "/" + file.name);
    }
  }
  unpaired_labels.append_warning(warnings_, "label file has no image", "label files have no image");
  image_paths_ = std::move(images.paths);
}

void ImageLabelPairs::read_annotations(DetectionAnnotations& annotations,
                                       const std::function<LabelFile(const fs::path&)>& parse_file) const {
  ErrorCollector errors;
  WarningCounter duplicate_boxes;
  WarningCounter empty_label_files;
  std::map<std::string, int64_t> label_by_name;
  for (int64_t block_start = 0; block_start < image_paths_.size(); block_start += files_per_block) {
    const int64_t file_count = std::min(files_per_block, image_paths_.size() - block_start);
    std::vector<std::packaged_task<LabelFile()>> read_tasks;
    read_tasks.reserve(file_count);
    for (int64_t i = block_start; i < block_start + file_count; ++i)
      read_tasks.emplace_back(
          [&, i] { return label_paths_[i].empty() ? LabelFile() : parse_file(label_paths_[i]); });
    const auto thread_count =
        static_cast<int>(std::min<int64_t>(get_usable_core_count(), 1 + file_count / min_files_per_thread));
    parallel_for(file_count, thread_count, [&](int /*worker*/, int64_t i) { read_tasks[i](); });
    for (int64_t i = block_start; i < block_start + file_count; ++i) {
      LabelFile file;
      if (!errors.try_call([&] { file = read_tasks[i - block_start].get_future().get(); })) continue;
      for (size_t box_index = 0; box_index < file.class_names.size(); ++box_index)
        file.boxes[box_index].label =
            label_by_name.try_emplace(file.class_names[box_index], label_by_name.size()).first->second;
      duplicate_boxes.add(label_paths_[i], remove_duplicate_boxes(file.boxes));
      if (file.boxes.empty() && !label_paths_[i].empty()) empty_label_files.add(label_paths_[i]);
      annotations.add_image(image_paths_[i], file.size, std::move(file.boxes), label_paths_[i]);
    }
  }
  errors.throw_unless_validating();
  if (!label_by_name.empty()) sort_classes(annotations, label_by_name);
  annotations.warnings.insert(annotations.warnings.end(), warnings_.begin(), warnings_.end());
  empty_label_files.append_warning(annotations.warnings,
                                   "label file has no boxes, and its image counts as background",
                                   "label files have no boxes, and their images count as background");
  duplicate_boxes.append_warning(annotations.warnings, "box is a duplicate, and is dropped",
                                 "boxes are duplicates, and are dropped");
}

}  // namespace headrace
