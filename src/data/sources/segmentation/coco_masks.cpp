// Converts the polygons and run-length encoded masks of a COCO file to a segmentation dataset.

#include "core/error.hpp"
#include "data/sources/common/error_collector.hpp"
#include "data/sources/detection/coco_images.hpp"
#include "data/sources/detection/layout_resolver.hpp"
#include "data/sources/segmentation/shape_source.hpp"
#include "image/annotation.hpp"

namespace headrace {

bool is_coco_dataset(const std::filesystem::path& path, const SourceOptions& options) {
  // A missing split must not be an error yet, as another format may recognize its name.
  SourceOptions training_options = options;
  training_options.split = "train";
  const std::optional<CocoLocation> location = find_coco_file(path, training_options);
  // A directory may contain an unrelated JSON file.
  return location && TextFile(location->json_path).text().find("\"category_id\"") != std::string_view::npos;
}

SourcePtr open_coco_masks(const std::filesystem::path& path, const SourceOptions& options) {
  const std::optional<CocoLocation> location = find_coco_file(path, options);
  if (!location)
    fail_input("{} has no COCO file for the {} split; pass the path of one", path.string(), options.split);
  const auto& [json_path, image_directory, splits] = *location;
  CocoFile file = parse_coco(json_path, /*reads_shapes=*/true);
  const CocoIndex index = build_coco_index(file, json_path);
  if (!file.shape_table.values.empty() && std::ranges::max(file.shape_table.values) <= coco_scale &&
      file.shape_table.shapes.front().kind == ShapeKind::coco_polygon) {
    fail_input(
        "{}: the polygons are normalized, but COCO uses pixels; multiply them by each image's width and "
        "height",
        json_path.string());
  }
  ShapeAnnotations annotations{.location = json_path, .class_names = {"background"}, .splits = splits};
  std::vector<uint16_t> labels;
  for (CocoFile::Category& category : file.categories) {
    if (!is_background_name(category.name)) annotations.class_names.push_back(category.name);
    labels.push_back(is_background_name(category.name) ? 0 : annotations.class_names.size() - 1);
  }

  ErrorCollector errors;
  JsonLocator locator(json_path);
  WarningCounter orphan_annotations;
  std::vector<std::vector<Shape>> shapes_by_image(file.images.size());
  for (size_t i = 0; i < file.annotations.size(); ++i) {
    const auto& [image_id, byte_offset, box] = file.annotations[i];
    const auto category = index.category_by_id.find(box.label);
    const auto image = index.image_by_id.find(image_id);
    if (category == index.category_by_id.end()) {
      errors.add(fmt::format("{}: the category_id {} is not in `categories`; add it",
                             locator.format_location(byte_offset), file.format_id(box.label)));
    } else if (image == index.image_by_id.end()) {
      orphan_annotations.add("image_id " + file.format_id(image_id));
    } else {
      for (size_t shape_index = file.shape_offsets[i]; shape_index < file.shape_offsets[i + 1];
           ++shape_index) {
        Shape& shape = shapes_by_image[image->second].emplace_back(file.shape_table.shapes[shape_index]);
        shape.label = box.is_crowd ? wide_ignore_label : labels[category->second];
      }
    }
  }
  errors.throw_unless_validating();

  annotations.table.values = std::move(file.shape_table.values);
  const std::vector<std::string> image_paths = resolve_coco_images(file, json_path, image_directory);
  for (size_t i = 0; i < shapes_by_image.size(); ++i) {
    // Crowd regions are drawn first, so that the labeled objects inside them remain.
    std::ranges::stable_partition(shapes_by_image[i],
                                  [](const Shape& shape) { return shape.label == wide_ignore_label; });
    std::ranges::copy(shapes_by_image[i], std::back_inserter(annotations.table.shapes));
    annotations.finish_image(image_paths[i], file.images[i].size);
  }
  orphan_annotations.append_warning(annotations.warnings,
                                    "annotation belongs to no listed image, and is dropped",
                                    "annotations belong to no listed image, and are dropped");
  return make_shape_source(std::move(annotations), options);
}

}  // namespace headrace
