// Resolves a path to one split of a detection dataset, in the layouts that annotation tools export.

#include "data/sources/detection/layout_resolver.hpp"
#include "core/error.hpp"
#include "core/text/strings.hpp"
#include "data/sources/common/directory_names.hpp"
#include "data/sources/common/directory_scan.hpp"
#include "data/sources/common/split_names.hpp"
#include "data/sources/detection/annotation_formats.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;

// Returns the annotation files that are named after splits, such as val.txt and instances_train2017.json.
SplitEntries find_split_files(const std::vector<std::string>& files) {
  constexpr std::string_view coco_prefix = "instances_";
  std::vector<std::string> stems;
  stems.reserve(files.size());
  for (const std::string& file : files)
    stems.emplace_back(
        strip_extension(file).substr(to_lower_ascii(file).starts_with(coco_prefix) ? coco_prefix.size() : 0));
  const SplitEntries stem_entries = find_split_entries(stems, /*allows_other_words=*/false);
  SplitEntries entries;
  for (size_t i = 0; i < files.size(); ++i) {
    const auto entry = std::ranges::find(stem_entries, stems[i], &SplitEntries::value_type::second);
    if (entry != stem_entries.end()) entries.emplace(entry->first, files[i]);
  }
  return entries;
}

// Descends from a path to one split's data.yaml, list file, COCO file or image directory.
class LayoutResolver {
 public:
  LayoutResolver(const fs::path& input_path, const SourceOptions& options)
      : path((fs::absolute(input_path) / "").lexically_normal().parent_path()), options_(options) {
    while (fs::is_directory(path) && descend_one_level()) {
    }
    // A label directory resolves to its image directory.
    if (!fs::is_directory(path) || !find_first_image_directory(path).empty()) return;
    if (const auto directories = find_image_directories(path); !directories.empty()) {
      label_directory = std::exchange(path, directories.front());
    }
  }

  /// Returns the annotation format, or an empty string if no box annotations are found. Text files next to
  /// the images count only if `expects_boxes` is set or there is a class list.
  std::string_view detect_format(bool expects_boxes) const {
    if (has_extension(path.native(), "json")) return "coco";
    if (is_image_set()) return "voc";
    if (!fs::is_directory(path)) return "yolo";
    const fs::path image_directory = find_first_image_directory(path);
    std::vector<fs::path> directories = find_label_directories(image_directory);
    if (!label_directory.empty())
      directories = {label_directory / image_directory.lexically_relative(path), label_directory};
    if (!options_.annotations_path.empty())
      directories = {options_.annotations_path / image_directory.lexically_relative(root),
                     options_.annotations_path};
    for (const LabelFormat label_format : {yolo_label_format, voc_label_format}) {
      if (std::ranges::any_of(directories, [&](const fs::path& directory) {
            return !list_label_files(directory, label_format).empty();
          }))
        return label_format.name;
    }
    if (!list_label_files(image_directory, voc_label_format).empty()) return "voc";
    const bool has_text_files = !list_label_files(image_directory, yolo_label_format).empty();
    return has_text_files && (expects_boxes || !find_class_list_path(image_directory).empty()) ? "yolo" : "";
  }

  bool is_image_set() const {
    return path.parent_path().parent_path().filename() == "ImageSets" && has_extension(path.native(), "txt");
  }

  fs::path path;
  fs::path root = path;      ///< The directory that the option `annotations` mirrors.
  fs::path label_directory;  ///< Set if the path led to the labels instead of the images.
  std::vector<std::string> splits;

 private:
  // Returns the first directory at or under `directory` that contains images.
  static fs::path find_first_image_directory(const fs::path& directory, int depth = 0) {
    const DirectoryEntries entries = list_directory(directory);
    if (std::ranges::any_of(entries.files, has_image_extension)) return directory;
    for (size_t i = 0; i < entries.directories.size() && depth < 8; ++i) {
      if (fs::path result = find_first_image_directory(directory / entries.directories[i], depth + 1);
          !result.empty())
        return result;
    }
    return {};
  }

  bool allows_format(std::string_view format) const {
    return options_.annotations_path.empty() && (options_.format == "auto" || options_.format == format);
  }

  // If `entries` has a training split, descends to the requested split and returns true.
  bool select_split(const fs::path& directory, const SplitEntries& entries) {
    const bool uses_trainval = !entries.contains("train");
    if (is_split_selected_ || (uses_trainval && !entries.contains("trainval"))) return false;
    std::vector<std::string> matches;
    for (const auto& [split, name] : entries) {
      if (split == (uses_trainval && options_.split == "train" ? "trainval" : options_.split))
        matches.push_back(name);
    }
    if (matches.empty())
      fail_input("{} has no {} split; pass the path of that split", directory.string(), options_.split);
    if (matches.size() > 1)
      fail_input("{} has both {} and {}; pass the path of one", directory.string(), matches[0], matches[1]);
    if (!uses_trainval && entries.contains("val")) splits.emplace_back("val");
    if (entries.contains("test")) splits.emplace_back("test");
    path = directory / matches.front();
    return is_split_selected_ = true;
  }

  static std::vector<std::string> list_files_with_extension(const fs::path& directory,
                                                            std::string_view extension) {
    return list_label_files(directory, {.extension = extension});
  }

  bool descend_to_coco(const fs::path& directory) {
    std::vector<std::string> files = list_files_with_extension(directory, "json");
    if (select_split(directory, find_split_files(files))) return true;
    const size_t json_file_count = files.size();
    std::erase_if(files, [](const std::string& name) {
      return name.find("coco") == std::string::npos && !name.starts_with("instances");
    });
    // A JSON file with any other name is accepted if it is the only one and there are no other labels.
    if (files.empty() && json_file_count == 1 &&
        (options_.format == "coco" || detect_non_json_format().empty()))
      files = list_files_with_extension(directory, "json");
    if (files.size() == 1) path = directory / files.front();
    return files.size() == 1;
  }

  std::string_view detect_non_json_format() const {
    return find_first_image_directory(path).empty() ? "" : detect_format(true);
  }

  bool descend_one_level() {
    const DirectoryEntries entries = list_directory(path);
    for (const std::string& name : entries.files) {
      if (is_split_selected_ || !allows_format("yolo") ||
          (!name.starts_with("data") && !name.starts_with(path.filename().native())) ||
          !is_data_yaml(path / name))
        continue;
      path /= name;
      return true;
    }
    if (const fs::path image_sets_directory = path / "ImageSets/Main";
        allows_format("voc") && select_split(image_sets_directory, find_split_files(list_files_with_extension(
                                                                       image_sets_directory, "txt"))))
      return true;
    if (allows_format("coco") && descend_to_coco(path / "annotations")) return true;
    const auto it = std::ranges::find_if(entries.directories, is_image_directory_name);
    if (select_split(path, find_split_entries(entries.directories,
                                              /*allows_other_words=*/it == entries.directories.end())))
      return true;
    if (allows_format("coco") && descend_to_coco(path)) return true;
    if (it == entries.directories.end()) return false;
    if (root == path) root /= *it;
    path /= *it;
    return true;
  }

  const SourceOptions& options_;
  bool is_split_selected_ = false;
};

// Returns whether `path` has the entries of a detection dataset. Unless boxes are required, any other
// directory is opened without box annotations.
bool is_detection_directory(const fs::path& path) {
  const auto has_any_entry = [&](std::initializer_list<const char*> names) {
    return std::ranges::any_of(names, [&](const char* name) { return fs::exists(path / name); });
  };
  return has_any_entry({"data.yaml", "data.yml", "dataset.yaml", "_annotations.coco.json"}) ||
         (has_any_entry({"labels", "Labels", "annotations", "Annotations"}) &&
          has_any_entry({"images", "Images", "JPEGImages", "train", "train2017"})) ||
         has_splits([&](const std::string& name) { return has_any_entry({name.c_str()}); }) ||
         !find_image_directories((fs::absolute(path) / "").lexically_normal().parent_path()).empty();
}

DetectionAnnotations read_label_files(const LayoutResolver& layout, std::string_view format,
                                      const SourceOptions& options) {
  DataYaml dataset{.splits = layout.splits};
  if (fs::is_directory(layout.path)) {
    dataset.images.add_directory(layout.path);
  } else if (layout.is_image_set()) {
    dataset.images = read_voc_image_set(layout.path);
  } else if (is_yaml(layout.path)) {
    dataset = read_data_yaml(layout.path, options.split);
  } else {
    add_listed_images(layout.path, layout.path.parent_path(), dataset.images);
  }
  if (!dataset.splits.empty()) check_annotations_split(layout.path, options);
  dataset.images.labels_root =
      options.annotations_path.empty() ? layout.label_directory : fs::absolute(options.annotations_path);
  dataset.images.images_root = options.annotations_path.empty() ? layout.path : layout.root;
  if (!options.class_names_path.empty() || !options.listed_class_names.empty()) {
    const YoloLineFormat line_format = dataset.classes.line_format;
    dataset.classes = options.class_names_path.empty()
                          ? YoloClasses{options.listed_class_names, "the option names"}
                          : read_class_list(options.class_names_path);
    dataset.classes.line_format.merge(line_format);
  }

  const ImageLabelPairs pairs(std::move(dataset.images),
                              format == "voc" ? voc_label_format : yolo_label_format);
  DetectionAnnotations annotations = format == "voc"
                                         ? read_voc(pairs, dataset.classes.names)
                                         : read_yolo(pairs, std::move(dataset.classes), options.class_names);
  annotations.splits = std::move(dataset.splits);
  return annotations;
}

}  // namespace

bool is_detection_dataset(const fs::path& path, const SourceOptions& options) {
  if (!options.annotations_path.empty()) return true;
  const bool expects_boxes = options.required_fields.has_boxes;
  if (!fs::is_directory(path)) {
    const bool is_list_file =
        has_extension(path.native(), "txt") && (expects_boxes || path.parent_path().filename() == "Main");
    if (!is_list_file && !is_yaml(path) && !has_extension(path.native(), "json")) return false;
  } else if (!expects_boxes && (options.required_fields.has_label || options.required_fields.has_mask ||
                                options.required_fields.has_text || !is_detection_directory(path))) {
    return false;
  }
  // Another format may provide the requested split without a directory for it.
  SourceOptions probe_options = options;
  if (!expects_boxes && fs::is_directory(path) &&
      find_split_directories(list_directory(path).directories).contains("train"))
    probe_options.split = "train";
  const std::string_view format = LayoutResolver(path, probe_options).detect_format(expects_boxes);
  if (format.empty() && expects_boxes) {
    fail_input(
        "{} has no box annotations; pass a data.yaml, a COCO file, or a directory of images with YOLO or VOC "
        "labels next to them or in a directory `labels` or `annotations`",
        path.string());
  }
  return !format.empty();
}

std::optional<CocoLocation> find_coco_file(const fs::path& path, const SourceOptions& options) {
  if (has_extension(options.annotations_path, "json"))
    return CocoLocation{fs::absolute(options.annotations_path), fs::absolute(path)};
  SourceOptions coco_options = options;
  coco_options.format = "coco";
  const LayoutResolver layout(path, coco_options);
  if (!has_extension(layout.path.native(), "json")) return {};
  return CocoLocation{layout.path, {}, layout.splits};
}

SourcePtr open_detection_dataset(const fs::path& path, const SourceOptions& options) {
  if (!options.annotations_path.empty() && !fs::exists(options.annotations_path))
    fail_input("annotations is {}, which does not exist; check the path", options.annotations_path);
  DetectionAnnotations annotations;
  if (!options.annotations_path.empty() &&
      (options.format == "coco" || has_extension(options.annotations_path, "json"))) {
    annotations = read_coco(fs::absolute(options.annotations_path), fs::absolute(path));
  } else {
    const LayoutResolver layout(path, options);
    const std::string_view format = options.format == "auto" ? layout.detect_format(true) : options.format;
    if (format == "coco" && fs::is_directory(layout.path))
      fail_input("{} contains no COCO file, or several; pass the path of one", layout.path.string());
    annotations = format == "coco" ? read_coco(layout.path, {}) : read_label_files(layout, format, options);
    if (format == "coco") annotations.splits = layout.splits;
  }
  annotations.remap_classes(options.class_names);
  return make_detection_source(std::move(annotations));
}

}  // namespace headrace
