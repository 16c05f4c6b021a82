#pragma once

#include "data/sources/detection/annotation_files.hpp"

// Declares the readers of YOLO, Pascal VOC and COCO annotations. Every function in this file throws
// InputError for invalid input.

namespace headrace {

/// What a data.yaml declares about the values after the first four coordinates of a line.
struct YoloLineFormat {
  /// Adopts the declarations of `other` that this one lacks.
  void merge(const YoloLineFormat& other) {
    if (keypoint_value_count == 0) keypoint_value_count = other.keypoint_value_count;
    has_polygons = has_polygons || other.has_polygons;
  }

  size_t keypoint_value_count = 0;  ///< The product of `kpt_shape`.
  bool has_polygons = false;        ///< Whether `task` is segment or obb.
};

/// The class names and line format that a data.yaml or a class list declares.
struct YoloClasses {
  std::vector<std::string> names;  ///< Empty if no file declares them.
  std::string origin;              ///< The source of the names, for messages.
  YoloLineFormat line_format;
};

/// Reads the classes from a file with one name per line, or from a data.yaml.
YoloClasses read_class_list(const std::filesystem::path& path);
/// Returns the path of a class list in `directory` or up to two levels above it, or an empty path. The search
/// does not ascend to a directory that is `search_limit` or contains it.
std::filesystem::path find_class_list_path(const std::filesystem::path& directory,
                                           const std::filesystem::path& search_limit = {});

/// Returns whether `path` has a YAML extension.
bool is_yaml(const std::filesystem::path& path);
/// Returns whether `path` is a YAML file with the keys of an Ultralytics data.yaml.
bool is_data_yaml(const std::filesystem::path& path);

/// The images and classes of one split of a data.yaml.
struct DataYaml {
  SplitImages images;
  YoloClasses classes;
  std::vector<std::string> splits;
};
DataYaml read_data_yaml(const std::filesystem::path& path, std::string_view split);

/// Adds the images that the file at `list_path` lists, one per line. Paths are relative to its directory, or
/// else to `root`.
void add_listed_images(const std::filesystem::path& list_path, const std::filesystem::path& root,
                       SplitImages& images);
/// Returns the images whose stems are listed in a file of ImageSets/Main.
SplitImages read_voc_image_set(const std::filesystem::path& list_path);

/// Reads YOLO annotations. The class names are those of `declared_classes`, else of the class lists near
/// the label files, else `training_names`, else numeric.
DetectionAnnotations read_yolo(const ImageLabelPairs& pairs, YoloClasses declared_classes,
                               const std::vector<std::string>& training_names);
/// Reads Pascal VOC annotations. If `class_names` is empty, the classes are those that occur in the files.
DetectionAnnotations read_voc(const ImageLabelPairs& pairs, const std::vector<std::string>& class_names);
/// Reads COCO annotations. If `image_directory` is empty, it is searched for near `json_path`.
DetectionAnnotations read_coco(const std::filesystem::path& json_path,
                               const std::filesystem::path& image_directory);

}  // namespace headrace
