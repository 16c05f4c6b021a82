#include "data/sample_visualization.hpp"

#include <algorithm>

#include "image/codecs/decoder.hpp"
#include "image/mask.hpp"

namespace headrace {

RgbImage load_sample_image(const Source& source, int64_t index) {
  Buffer buffer;
  Decoder decoder;
  const Sample sample = source.read_sample(index, buffer);
  decoder.open(sample.image);
  return RgbImage(decoder.decode_all(), source.get_value_range(decoder.get_sample_type()));
}

Annotation load_sample_annotation(const Source& source, int64_t index) {
  Buffer buffer;
  Sample sample = source.read_sample(index, buffer);
  Annotation annotation{.mask = {.size = sample.targets.mask.region.size()},
                        .boxes = std::move(sample.targets.geometry.boxes)};
  for_each_run(sample.targets.mask, [&](const MaskRun& run) {
    const bool is_ignored = run.value == get_ignore_value(sample.targets.mask.channel_count);
    std::fill_n(std::back_inserter(annotation.mask.labels), run.length,
                is_ignored ? wide_ignore_label : run.value);
  });
  if (source.get_target_fields().has_label) annotation.label = sample.targets.label;
  if (source.get_target_fields().has_text) annotation.text = std::move(sample.targets.text);
  return annotation;
}

Mask load_target_mask(const Source& source, const Batch& batch, int64_t row) {
  if (source.get_collated_dataset() == nullptr)
    return load_sample_annotation(source, batch.indices.get_data<int64_t>()[row]).mask;
  Mask mask{.size = batch.view_transforms[row].original_size};
  const int64_t class_count = std::ssize(source.get_class_names());
  const int64_t pixel_count = mask.size.get_area();
  for (const int64_t label :
       std::span(batch.targets.masks.get_data<int64_t>() + row * pixel_count, pixel_count))
    mask.labels.push_back(label < class_count ? label : wide_ignore_label);
  return mask;
}

}  // namespace headrace
