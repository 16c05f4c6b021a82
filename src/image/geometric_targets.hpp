#pragma once

#include <memory>
#include <vector>
#include "image/box.hpp"

namespace headrace {

/// A point of an image. Coordinates are measured from pixel edges.
struct Keypoint {
  float x = 0;
  float y = 0;
  bool is_visible = true;  ///< Whether it has been inside the image after every operation.
};

/// The targets of one image that have pixel coordinates. A Plan applies each geometric operation to them.
struct GeometricTargets {
  /// Maps every target with `transform`, which also clips a box to the output image, and removes the boxes
  /// that have no area left.
  template <class Transform>
  void apply_transform(const Transform& transform) {
    for (Box& box : boxes) box = transform(box);
    std::erase_if(boxes, [](const Box& box) { return !(box.left < box.right && box.top < box.bottom); });
    for (Keypoint& keypoint : keypoints) keypoint = transform(keypoint);
  }

  /// Appends the targets of another image, which must be in the same coordinates.
  void append(const GeometricTargets& other) {
    for (const Box& box : other.boxes) boxes.emplace_back(box).source_row += source_row_count;
    source_row_count += other.source_row_count;
    keypoints.insert(keypoints.end(), other.keypoints.begin(), other.keypoints.end());
    attachments.insert(attachments.end(), other.attachments.begin(), other.attachments.end());
  }

  /// Returns the size of the heap-allocated contents.
  size_t get_size_bytes() const { return boxes.size() * sizeof(Box) + keypoints.size() * sizeof(Keypoint); }

  std::vector<Box> boxes;
  std::vector<Keypoint> keypoints;
  /// For each image that contributes, the ID of the targets that user code holds for it, while this pointer
  /// is alive. `Box::source_row` and `keypoints` count through these images in order.
  std::vector<std::shared_ptr<const int64_t>> attachments;
  int32_t source_row_count = 0;  ///< The number of boxes of these images before any transform.
};

}  // namespace headrace
