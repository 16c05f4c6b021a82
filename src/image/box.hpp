#pragma once

#include <cstdint>

namespace headrace {

/// An object's bounding box in pixels, with its class.
struct Box {
  float left = 0;
  float top = 0;
  float right = 0;
  float bottom = 0;
  int64_t label = 0;
  float score = 1;        ///< The detector's confidence.
  bool is_crowd = false;  ///< COCO's `iscrowd`: detections inside this region are ignored.
  /// Pascal VOC's `difficult` flag. `is_crowd` is also set, but a detection is ignored only if it matches
  /// this box by IoU.
  bool is_difficult = false;
  /// The box's index among the boxes that the source returned (see `GeometricTargets::attachments`).
  int32_t source_row = 0;
};

}  // namespace headrace
