#pragma once

#include "data/sources/common/directory_scan.hpp"
#include "data/sources/detection/box_sanitizer.hpp"
#include "data/sources/source.hpp"

namespace headrace {

/// The image paths and boxes that an annotation reader collects.
struct DetectionAnnotations {
  /// Adds an image with its sanitized boxes. `declared_size` is the image size according to the annotation,
  /// or empty. `location` identifies the annotation in warnings.
  void add_image(std::string_view image_path, Size declared_size, std::vector<Box> image_boxes,
                 std::string_view location);
  /// Remaps the labels by class name to `training_classes`, for a held-out split.
  void remap_classes(const std::vector<std::string>& training_classes);
  std::span<const Box> get_boxes(int64_t index) const {
    return std::span(boxes).subspan(box_offsets[index], box_offsets[index + 1] - box_offsets[index]);
  }

  /// If true, coordinates are fractions of the EXIF-oriented image's width and height, and no size is
  /// declared.
  bool is_normalized = false;
  StringTable image_paths;  ///< Absolute paths.
  std::vector<Size> declared_sizes;
  std::vector<Box> boxes;
  std::vector<size_t> box_offsets{0};  ///< Each image's first index in `boxes`, then the total count.
  BoxSanitizer sanitizer;

  std::vector<std::string> class_names;
  std::vector<int64_t> class_ids;  ///< Empty, or one ID per class.
  std::vector<ImageId> image_ids;  ///< Empty, or one ID per image.
  std::vector<std::string> warnings;
  std::vector<std::string> splits;
};

/// Creates a source with boxes without opening any image. An image's header is first read when its boxes are
/// requested. `images` provides the images if they are not separate files.
SourcePtr make_detection_source(DetectionAnnotations annotations, SourcePtr images = nullptr);

}  // namespace headrace
