#pragma once

#include <functional>

#include "data/sources/detection/detection_source.hpp"
#include "data/sources/source_options.hpp"

// Supports datasets with one label file per image, such as YOLO and Pascal VOC. Every function in this file
// throws InputError for invalid input.

namespace headrace {

/// The name of an annotation format, and the extension of its label files.
struct LabelFormat {
  std::string_view name;
  std::string_view extension;
};
constexpr LabelFormat yolo_label_format{"yolo", "txt"};
constexpr LabelFormat voc_label_format{"voc", "xml"};

/// The images of one split, and the location of their label files.
struct SplitImages {
  /// Adds all images under `directory`, recursively.
  void add_directory(const std::filesystem::path& directory);

  StringTable paths;                     ///< Absolute image paths.
  bool has_complete_directories = true;  ///< False if a list file selected the images.
  std::vector<std::string> warnings;
  /// The label directory that the user specified, if any, and the image directory that it mirrors.
  std::filesystem::path labels_root;
  std::filesystem::path images_root;
};

/// Returns whether `name` is a conventional name for an image directory.
bool is_image_directory_name(std::string_view name);
/// Returns the split of a directory such as Validation, val2017 or val_labels. A name with an unrelated word,
/// such as test_project, has none.
std::string_view parse_split_directory_name(std::string_view name);
/// Throws if the option `annotations` is the directory of another split than the held-out split that is read
/// from `path`. Splits often have the same file names, so its files would pair with the wrong images.
void check_annotations_split(const std::filesystem::path& path, const SourceOptions& options);
/// Returns the existing directories that result from replacing the last "images" or "JPEGImages" component of
/// `directory` with "labels" or "annotations", in any letter case.
std::vector<std::filesystem::path> find_label_directories(const std::filesystem::path& directory);
/// Returns the existing image directories for a label directory; the inverse of `find_label_directories`.
std::vector<std::filesystem::path> find_image_directories(const std::filesystem::path& directory);
/// Returns the names of the label files directly in `directory`.
std::vector<std::string> list_label_files(const std::filesystem::path& directory, LabelFormat label_format);

/// The parsed contents of one label file.
struct LabelFile {
  Size size;  ///< The image size, if the file declares it.
  std::vector<Box> boxes;
  std::vector<std::string> class_names;  ///< One per box, if the file has names instead of labels.
};

/// Pairs each image with its label file.
class ImageLabelPairs {
 public:
  ImageLabelPairs(SplitImages images, LabelFormat label_format);

  /// Returns the directories of the paired label files, in sample order.
  const std::vector<std::string>& get_label_directories() const { return label_directories_; }
  /// Calls `parse_file` on several threads, and reports all errors together. Class names are assigned labels
  /// in lexicographic order.
  void read_annotations(DetectionAnnotations& annotations,
                        const std::function<LabelFile(const std::filesystem::path&)>& parse_file) const;

 private:
  StringTable image_paths_;
  StringTable label_paths_;  ///< An entry is empty if its image has no label file.
  std::vector<std::string> label_directories_;
  std::vector<std::string> warnings_;
};

}  // namespace headrace
