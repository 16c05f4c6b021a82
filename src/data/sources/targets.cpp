#include "data/sources/targets.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "image/array_pool.hpp"

namespace headrace {

BatchTargets BatchTargets::allocate(TargetFields fields, int64_t sample_count, int64_t mixed_class_count,
                                    int64_t class_count) {
  BatchTargets batch;
  if (fields.has_label) {
    batch.labels = mixed_class_count > 0 ? make_zero_array(DType::float32, {sample_count, mixed_class_count})
                                         : make_zero_array(DType::int64, {sample_count});
  }
  if (fields.has_vector) batch.vectors = make_zero_array(DType::float32, {sample_count, class_count});
  if (fields.has_boxes) batch.boxes.resize(sample_count);
  if (fields.has_text) batch.texts.resize(sample_count);
  return batch;
}

void BatchTargets::collate(int64_t slot, Targets&& targets, std::span<const WeightedLabel> mixed_labels) {
  if (labels.shape.size() == 1) labels.get_data<int64_t>()[slot] = targets.label;
  if (labels.shape.size() == 2) {
    const int64_t class_count = labels.shape[1];
    for (const auto& [label, weight] : mixed_labels) {
      if (label < 0 || label >= class_count) {
        fail_input(
            "the label is {}, but num_classes is {}; MixUp and CutMix require labels from 0 to "
            "num_classes - 1",
            label, class_count);
      }
      labels.get_data<float>()[slot * class_count + label] += weight;
    }
  }
  if (vectors) std::ranges::copy(targets.vector, vectors.get_data<float>() + slot * vectors.shape[1]);
  if (!boxes.empty()) boxes[slot] = std::move(targets.geometry.boxes);
  if (!texts.empty()) texts[slot] = std::move(targets.text);
}

}  // namespace headrace
