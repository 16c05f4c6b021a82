#pragma once

#include <filesystem>

#include "data/sources/common/directory_scan.hpp"
#include "data/sources/segmentation/shapes.hpp"
#include "data/sources/source.hpp"
#include "data/sources/source_options.hpp"

// Reads datasets whose masks are rasterized from shapes. Every function in this file throws InputError for
// invalid input.

namespace headrace {

/// The images and shapes that an annotation reader collects.
struct ShapeAnnotations {
  /// Adds an image, whose shapes are those appended to `table` since the last call. `declared_size` is the
  /// image size according to the annotation, or empty.
  void finish_image(std::string_view image_path, Size declared_size);

  std::string location;     ///< Identifies the dataset in messages.
  StringTable image_paths;  ///< Absolute paths.
  std::vector<Size> declared_sizes;
  ShapeTable table;
  std::vector<size_t> shape_offsets{
      0};  ///< Each image's first index in `table.shapes`, then the total count.
  std::vector<std::string> class_names;  ///< Indexed by `Shape::label`. The first class is the background.
  std::vector<std::string> warnings;
  std::vector<std::string> splits;
};

/// Returns whether annotation tools use `name` for the background class.
bool is_background_name(std::string_view name);

/// Creates a source that rasterizes a sample's mask when it is read. If `options` has the training set's
/// class names, labels are remapped to them by name.
SourcePtr make_shape_source(ShapeAnnotations annotations, const SourceOptions& options);

/// Returns whether `path`, or the option `annotations`, leads to a COCO file.
bool is_coco_dataset(const std::filesystem::path& path, const SourceOptions& options);
SourcePtr open_coco_masks(const std::filesystem::path& path, const SourceOptions& options);

/// Returns whether `path` is a directory with one LabelMe JSON file per image.
bool is_labelme_directory(const std::filesystem::path& path);
SourcePtr open_labelme_masks(const std::filesystem::path& path, const SourceOptions& options);

}  // namespace headrace
