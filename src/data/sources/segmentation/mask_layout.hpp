#pragma once

#include "data/sources/segmentation/mask_label_mapper.hpp"

// Recognizes the directory layouts of datasets whose masks are image files. Every function in this file
// throws InputError for invalid input.

namespace headrace {

/// The locations of one split's files.
struct MaskSplit {
  std::filesystem::path root;  ///< The directory that may contain class names.
  std::filesystem::path image_directory;
  std::filesystem::path mask_directory;  ///< May equal `image_directory`.
  std::filesystem::path list_path;       ///< Empty if every image is a sample.
  /// If set, only the files whose stems end with it are masks. Otherwise the suffix is detected.
  std::string mask_suffix;
  bool allows_unlabeled_images = false;
  LayoutLabels labels;
};

struct MaskLayout {
  std::filesystem::path image_root;                      ///< Contains the images of all splits.
  std::map<std::string, MaskSplit, std::less<>> splits;  ///< Keyed by "train", "val" or "test".
  /// Whether a directory or list is named as the training split, instead of the whole path serving as one.
  bool has_named_training_split = false;
};

/// Returns nullopt if `path` has no known layout. If `expects_masks` is set, it also accepts names and paths
/// that could belong to another kind of dataset. `options` tells whether the user expects a published
/// dataset's standard classes.
std::optional<MaskLayout> detect_mask_layout(const std::filesystem::path& path, bool expects_masks,
                                             const MaskOptions& options = {});

/// Detects train/images and train/masks in a root that also has a CSV file or an unlabeled test split, as
/// competitions publish. Other roots are opened one split directory at a time.
std::optional<MaskLayout> detect_competition_layout(const std::filesystem::path& root,
                                                    const MaskOptions& options);

/// Returns the layout of the images at `path` if the option `annotations` is a directory of masks.
std::optional<MaskLayout> detect_explicit_mask_directory(const std::filesystem::path& path,
                                                         const SourceOptions& options);

}  // namespace headrace
