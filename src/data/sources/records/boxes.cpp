#include "data/sources/records/boxes.hpp"

#include <utility>

#include "core/error.hpp"
#include "data/sources/common/warning_counter.hpp"
#include "data/sources/records/label_map.hpp"

namespace headrace::records {
namespace {

using ClassNameById = std::map<int64_t, std::string>;

// IDs start at 1, as in the TensorFlow Object Detection API, unless an ID is 0.
ClassNameById collect_classes(const std::vector<Shard>& shards) {
  ClassNameById classes;
  std::set<std::string> names_without_id;
  for (const Shard& shard : shards) {
    for (const auto& [boxes, class_names] : shard.boxes) {
      for (size_t i = 0; i < boxes.size(); ++i) {
        const int64_t id = boxes[i].label;
        const bool has_name = !class_names.empty() && !class_names[i].empty();
        if (id < 0) names_without_id.insert(class_names[i]);
        // Exporters write an object without a class as 0 with an empty name.
        if (id > 0 || (id == 0 && (has_name || class_names.empty())))
          classes.try_emplace(id, has_name ? class_names[i] : std::to_string(id));
      }
    }
  }
  int64_t max_id = classes.empty() ? 0 : classes.rbegin()->first;
  for (int64_t id = 1; id < max_id; ++id) classes.try_emplace(id, std::to_string(id));
  for (const auto& [id, name] : classes) names_without_id.erase(name);
  for (const std::string& name : names_without_id) classes.emplace(++max_id, name);
  return classes;
}

}  // namespace

DetectionAnnotations extract_annotations(std::vector<Shard>& shards, const std::filesystem::path& directory) {
  ClassNameById classes = find_label_map(directory);
  if (classes.empty()) classes = collect_classes(shards);
  DetectionAnnotations annotations{.is_normalized = true};
  std::map<std::string, int64_t> label_by_name;
  std::map<int64_t, int64_t> label_by_id;
  for (const auto& [id, name] : classes) {
    label_by_name.emplace(name, std::ssize(annotations.class_names));
    label_by_id.emplace(id, std::ssize(annotations.class_names));
    annotations.class_ids.push_back(id);
    annotations.class_names.push_back(name);
  }

  WarningCounter boxes_without_class;
  for (Shard& shard : shards) {
    int64_t record_index = 0;
    for (const auto& [boxes, class_names] : std::exchange(shard.boxes, {})) {
      const std::string location = shard.get_record_name(record_index++);
      std::vector<Box> labeled_boxes;
      for (size_t i = 0; i < boxes.size(); ++i) {
        const int64_t id = boxes[i].label;
        const std::string name = class_names.empty() ? "" : class_names[i];
        const bool is_known_class = id < 0 ? label_by_name.contains(name) : label_by_id.contains(id);
        if (!is_known_class && id == 0 && !class_names.empty() && name.empty()) {
          boxes_without_class.add(location);
          continue;
        }
        if (!is_known_class) {
          fail_input("{} has a box of the class {}, which the label map lacks; add it there", location,
                     id < 0 ? name : std::to_string(id));
        }
        labeled_boxes.emplace_back(boxes[i]).label = id < 0 ? label_by_name[name] : label_by_id[id];
      }
      annotations.add_image(location, {}, std::move(labeled_boxes), location);
    }
  }
  boxes_without_class.append_warning(annotations.warnings, "box has no class, and is dropped",
                                     "boxes have no class, and are dropped");
  return annotations;
}

}  // namespace headrace::records
