#include "data/sources/segmentation/shape_source.hpp"

#include <unordered_map>

#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/text/strings.hpp"
#include "data/sources/file_source.hpp"
#include "data/sources/forwarding_source.hpp"
#include "data/sources/segmentation/mask_label_mapper.hpp"
#include "image/annotation.hpp"

namespace headrace {
namespace {

using StringList = std::vector<std::string>;

void remap_classes(ShapeAnnotations& annotations, const StringList& training_classes) {
  if (training_classes.empty() || training_classes == annotations.class_names) return;
  std::unordered_map<std::string_view, size_t> label_by_name;
  for (size_t label = 0; label < training_classes.size(); ++label)
    label_by_name[training_classes[label]] = label;
  for (int64_t index = 0; index < annotations.image_paths.size(); ++index) {
    for (size_t i = annotations.shape_offsets[index]; i < annotations.shape_offsets[index + 1]; ++i) {
      uint16_t& label = annotations.table.shapes[i].label;
      if (label == 0 || label == wide_ignore_label) continue;
      const auto entry = label_by_name.find(annotations.class_names[label]);
      if (entry == label_by_name.end()) {
        fail_input(
            "{} has a shape of the class '{}', which the training set or the class list lacks; use datasets "
            "with the same classes",
            annotations.image_paths[index], annotations.class_names[label]);
      }
      label = static_cast<uint16_t>(entry->second);
    }
  }
  annotations.class_names = training_classes;
}

class ShapeSource : public ForwardingSource {
 public:
  ShapeSource(ShapeAnnotations annotations, const MaskOptions& options)
      : ForwardingSource(make_file_source("", std::move(annotations.image_paths), {}, {})),
        annotations_(std::move(annotations)),
        label_mapper_(options) {}

  TargetFields get_target_fields() const override { return {.has_mask = true}; }
  const StringList& get_class_names() const override { return annotations_.class_names; }
  StringList get_warnings() const override { return annotations_.warnings; }
  StringList get_splits() const override { return annotations_.splits; }

  uint64_t compute_fingerprint() const override {
    Hasher hasher;
    hasher.add(parent().compute_fingerprint());
    for (const size_t offset : annotations_.shape_offsets) hasher.add(offset);
    for (const Shape& shape : annotations_.table.shapes) {
      const std::span<const int32_t> values = annotations_.table.get_values(shape);
      hasher.add(shape.label)
          .add(ByteSpan(reinterpret_cast<const uint8_t*>(values.data()), values.size_bytes()));
    }
    return hasher.value();
  }

  Sample read_sample(int64_t index, Buffer& buffer) const override {
    thread_local Buffer image_buffer;
    thread_local Buffer mask_buffer;
    thread_local Decoder decoder;
    const ByteSpan image = parent().read_sample(index, image_buffer).image.file;
    try {
      const Size image_size = decoder.open({.file = image, .channel_limit = 1});
      const Size size =
          annotations_.declared_sizes[index].get_area() > 0 ? annotations_.declared_sizes[index] : image_size;
      // The annotation tool may have ignored the EXIF orientation.
      if (size != image_size && size != decoder.orientation().transform_size(image_size)) {
        fail_input(
            "this image has {}x{} pixels, but its labels declare {}x{}; export the labels with the images",
            image_size.width, image_size.height, size.width, size.height);
      }
      const std::span shapes(annotations_.table.shapes.data() + annotations_.shape_offsets[index],
                             annotations_.table.shapes.data() + annotations_.shape_offsets[index + 1]);
      const RawMask mask{.pixels = rasterize_shapes(shapes, annotations_.table, size, mask_buffer),
                         .has_nodata_value = true};
      return label_mapper_.make_sample(image, mask, buffer);
    } catch (const InputError& error) {
      fail_input("{}: {}", get_sample_name(index), error.what());
    }
  }

 private:
  ShapeAnnotations annotations_;
  MaskLabelMapper label_mapper_;
};

}  // namespace

void ShapeAnnotations::finish_image(std::string_view image_path, Size declared_size) {
  image_paths.add(image_path);
  declared_sizes.push_back(declared_size);
  shape_offsets.push_back(table.shapes.size());
}

bool is_background_name(std::string_view name) {
  return equals_ignoring_case(name, "background") || name == "_background_" || name == "__background__";
}

SourcePtr make_shape_source(ShapeAnnotations annotations, const SourceOptions& options) {
  remap_classes(annotations, options.class_names);
  MaskOptions mask_options = options.masks;
  const int64_t name_count = std::ssize(annotations.class_names);
  if (name_count >= wide_ignore_label)
    fail_input("{} has {} classes, which is over the limit of {}", annotations.location, name_count,
               wide_ignore_label - 1);
  if (mask_options.class_count == 0) mask_options.class_count = static_cast<int>(name_count);
  if (mask_options.class_count < name_count) {
    fail_input(
        "{} has {} classes including the background, but the class count is set to {}; remove that option",
        annotations.location, name_count, mask_options.class_count);
  }
  return std::make_shared<ShapeSource>(std::move(annotations), mask_options);
}

}  // namespace headrace
