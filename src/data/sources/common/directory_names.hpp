#pragma once

#include <map>
#include <span>
#include <string>

// Recognizes the subdirectory names that describe a dataset's structure, so that they never become classes.

namespace headrace {

/// Directory names, keyed by "train", "val" or "test".
using SplitDirectories = std::multimap<std::string, std::string, std::less<>>;

/// Returns the `names` that differ from another one only in the split that they name, such as `Train` and
/// `Test`, `seg_train` and `seg_test`, or `training_set` and `test_set`. The classes `train` and `test_tube`
/// are not such a pair. A split's name also counts if it is the only one in `names`.
SplitDirectories find_split_directories(std::span<const std::string> names);

/// Returns "train", "val" or "test" for the last such word in the name of a file or directory, or an empty
/// string.
std::string_view detect_split_name(std::string_view name);

/// Returns whether `name` has a word such as `images`.
bool has_image_word(std::string_view name);
/// Returns whether `name` has a word such as `masks` or `labels`.
bool has_annotation_word(std::string_view name);

/// Returns whether `names` has a directory of images and one of annotations, such as `img_dir` and `ann_dir`.
bool has_image_and_annotation_directories(std::span<const std::string> names);

}  // namespace headrace
