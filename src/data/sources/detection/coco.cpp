// Converts a parsed COCO file to a dataset: resolves its IDs and locates its images.

#include <unordered_map>

#include "data/sources/common/error_collector.hpp"
#include "data/sources/common/warning_counter.hpp"
#include "data/sources/detection/annotation_formats.hpp"
#include "data/sources/detection/coco_images.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;

template <class Entry>
std::unordered_map<int64_t, int64_t> build_id_index(const std::vector<Entry>& entries, const CocoFile& file,
                                                    const fs::path& json_path,
                                                    std::string_view section_name) {
  std::unordered_map<int64_t, int64_t> index_by_id;
  for (const Entry& entry : entries) {
    if (index_by_id.try_emplace(entry.id, index_by_id.size()).second) continue;
    fail_input("{}: two {} have the id {}; use unique ids", json_path.string(), section_name,
               file.format_id(entry.id));
  }
  return index_by_id;
}

// Returns an empty list if any ID is a string.
std::vector<int64_t> collect_class_ids(const CocoFile& file) {
  std::vector<int64_t> ids;
  for (const CocoFile::Category& category : file.categories) {
    if (category.id >= CocoFile::first_text_id) return {};
    ids.push_back(category.id);
  }
  return ids;
}

}  // namespace

CocoIndex build_coco_index(CocoFile& file, const fs::path& json_path) {
  if (file.images.empty())
    fail_input("{} lists no images; pass a COCO file, with `images`, `annotations` and `categories`",
               json_path.string());
  std::ranges::stable_sort(file.categories, {}, &CocoFile::Category::id);
  return {build_id_index(file.categories, file, json_path, "categories"),
          build_id_index(file.images, file, json_path, "images")};
}

DetectionAnnotations read_coco(const fs::path& json_path, const fs::path& image_directory) {
  CocoFile file = parse_coco(json_path);
  const auto [label_by_id, index_by_id] = build_coco_index(file, json_path);

  ErrorCollector errors;
  JsonLocator locator(json_path);
  WarningCounter orphan_boxes;
  std::vector<std::vector<Box>> boxes(file.images.size());
  for (auto& [image_id, byte_offset, box] : file.annotations) {
    const auto label_it = label_by_id.find(box.label);
    const auto index_it = index_by_id.find(image_id);
    if (label_it == label_by_id.end()) {
      errors.add(fmt::format("{}: the category_id is {}; use an id from `categories`",
                             locator.format_location(byte_offset), file.format_id(box.label)));
    } else if (index_it == index_by_id.end()) {
      // Users often create a subset by shortening only the `images` list.
      orphan_boxes.add("image_id " + file.format_id(image_id));
    } else {
      box.label = label_it->second;
      boxes[index_it->second].push_back(box);
    }
  }
  for (size_t i = 0; i < boxes.size(); ++i) {
    if (!has_normalized_coordinates(boxes[i], file.images[i].size)) continue;
    errors.add(fmt::format(
        "{}: the boxes of {:.200} are normalized, such as a width of {:.4g}, but COCO uses pixels; multiply "
        "each `bbox` by the image's width and height",
        json_path.string(), file.images[i].file_name, boxes[i][0].right - boxes[i][0].left));
  }
  errors.throw_unless_validating();
  const std::vector<std::string> image_paths = resolve_coco_images(file, json_path, image_directory);

  DetectionAnnotations annotations{.class_ids = collect_class_ids(file)};
  annotations.boxes.reserve(std::exchange(file.annotations, {}).size());
  for (CocoFile::Category& category : file.categories)
    annotations.class_names.push_back(std::move(category.name));
  WarningCounter background_images;
  for (size_t i = 0; i < boxes.size(); ++i) {
    const CocoFile::Image& image = file.images[i];
    if (boxes[i].empty()) background_images.add(image.file_name);
    annotations.add_image(image_paths[i], image.size, std::move(boxes[i]), image.file_name);
    annotations.image_ids.push_back(image.native_id);
  }
  background_images.append_warning(annotations.warnings, "image has no boxes, and counts as background",
                                   "images have no boxes, and count as background");
  orphan_boxes.append_warning(annotations.warnings, "box belongs to no listed image, and is dropped",
                              "boxes belong to no listed image, and are dropped");
  return annotations;
}

}  // namespace headrace
