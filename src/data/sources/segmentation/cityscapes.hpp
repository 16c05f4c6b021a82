#pragma once

#include <array>
#include <string>
#include <vector>

namespace headrace::cityscapes {

constexpr uint32_t max_label_id = 33;

/// The label id of each evaluated class, indexed by its train id. All other label ids are ignored.
constexpr auto label_ids =
    std::to_array<uint32_t>({7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33});

/// Returns the class names, indexed by train id.
inline std::vector<std::string> get_class_names() {
  return {"road",         "sidewalk",   "building", "wall",       "fence",  "pole",  "traffic light",
          "traffic sign", "vegetation", "terrain",  "sky",        "person", "rider", "car",
          "truck",        "bus",        "train",    "motorcycle", "bicycle"};
}

}  // namespace headrace::cityscapes
