#pragma once

#include <map>

#include "data/sources/detection/annotation_formats.hpp"

namespace headrace {

/// Gives each label directory of a YOLO dataset its class list, and merges the lists by class name. It is
/// immutable after construction.
class YoloClassTable {
 public:
  /// One class list. Until `merge_classes`, a box's label is its class index plus `label_offset`.
  struct ClassList {
    YoloClasses classes;
    int64_t label_offset = 0;
  };

  /// `declared_classes` are from a data.yaml or the option `names`, and `training_names` are used if no file
  /// names the classes. Either may be empty. Throws InputError.
  YoloClassTable(const std::vector<std::string>& label_directories, YoloClasses declared_classes,
                 const std::vector<std::string>& training_names);

  const ClassList& get_class_list(const std::filesystem::path& label_path) const;
  /// Sets the class names of `annotations`, and converts its labels to indices of them. Throws InputError.
  void merge_classes(DetectionAnnotations& annotations) const;

 private:
  std::vector<ClassList> lists_;  ///< The first one defines the class order.
  std::map<std::filesystem::path, size_t> list_index_by_directory_;
  bool has_declared_names_;
};

}  // namespace headrace
