#pragma once

#include <span>
#include <string>
#include <vector>
#include "data/sources/target_fields.hpp"
#include "image/array.hpp"
#include "image/geometric_targets.hpp"
#include "image/pixels.hpp"

namespace headrace {

/// The targets of one sample, from its source to collation. Kinds that the source lacks keep their defaults.
struct Targets {
  /// Returns the size of the heap-allocated contents, which excludes the mask's pixels.
  size_t get_size_bytes() const {
    return geometry.get_size_bytes() + text.size() + vector.size() * sizeof(float);
  }

  int64_t label = 0;
  ImageView mask;  ///< A non-owning view of one class index per pixel, of the image's size.
  GeometricTargets geometry;
  std::string text;
  std::vector<float> vector;
};

/// A class label with its weight after MixUp or CutMix.
struct WeightedLabel {
  int64_t label = 0;
  float weight = 1;
};

/// The collated targets of N samples, in the coordinates of the first view. Kinds that the source lacks are
/// empty.
struct BatchTargets {
  /// Allocates the kinds in `fields`, except `masks`, which the executor writes with the images.
  /// `mixed_class_count` is 0 unless the first view has MixUp or CutMix. `class_count` is the source's.
  static BatchTargets allocate(TargetFields fields, int64_t sample_count, int64_t mixed_class_count,
                               int64_t class_count);

  /// Stores one sample's targets in row `slot`. Threads may call this concurrently for different slots.
  /// `mixed_labels` is read only if the labels are mixed; a label outside the classes then throws InputError.
  void collate(int64_t slot, Targets&& targets, std::span<const WeightedLabel> mixed_labels);

  Array labels;   ///< int64 [N], or float32 [N, mixed_class_count], on the host.
  Array masks;    ///< int64 [N, H, W], or float32 if one-hot, on the loader's device.
  Array vectors;  ///< float32 [N, class_count], on the host.
  std::vector<std::vector<Box>> boxes;
  std::vector<std::string> texts;
};

}  // namespace headrace
