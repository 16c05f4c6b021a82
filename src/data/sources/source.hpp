#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/config_node.hpp"
#include "core/file_io.hpp"
#include "data/sources/targets.hpp"
#include "image/buffer.hpp"
#include "image/stored_image.hpp"

namespace headrace {

class CollatedDataset;

/// One image with its targets. Its views point into the source, or into the buffer passed to
/// `Source::read_sample`.
struct Sample {
  StoredImage image;
  Targets targets;
};

/// An inexpensive hash of a sample's stored representation, such as its file size.
struct StorageHash {
  std::string_view kind;  ///< Only hashes of the same kind are comparable. Empty if unsupported.
  uint64_t value = 0;
};

/// The ID that a dataset's format gives to an image.
using ImageId = std::variant<int64_t, std::string>;

/// A random-access dataset. It is immutable after construction, and all methods are thread-safe.
class Source {
 public:
  virtual ~Source() = default;

  virtual int64_t size() const = 0;
  virtual TargetFields get_target_fields() const = 0;
  /// Returns the number of image channels in a batch. A grayscale image is replicated to that many.
  virtual int get_channel_count() const { return 3; }
  /// Returns the sample values that map to 0 and 1 in an image whose samples have `type`.
  virtual IntensityRange get_value_range(SampleType type) const {
    return {0, type == SampleType::uint8 ? 255.0 : type == SampleType::uint16 ? 65535.0 : 1.0};
  }
  /// Returns the values that were inferred from the data for options that the user did not set, as a map such
  /// as {value_range: [0, 4095]}, or a null node. See `SourceOptions::inferred_options`.
  virtual ConfigNode get_inferred_options() const { return {}; }
  /// Returns the class names, indexed by label.
  virtual const std::vector<std::string>& get_class_names() const = 0;
  /// Returns the label of a sample without reading its image.
  virtual int64_t get_label(int64_t index) const = 0;
  /// Returns a sample's boxes, in pixels of the EXIF-oriented image, without decoding the image.
  virtual std::vector<Box> get_boxes(int64_t /*index*/) const { return {}; }
  /// Returns a sample's text without decoding its image.
  virtual std::string get_text(int64_t /*index*/) const { return {}; }
  /// Returns a sample's targets, except its mask, for use with a cached image. A source with a kind of target
  /// that has no method above overrides this. Throws InputError.
  virtual Targets get_targets(int64_t index) const {
    const TargetFields fields = get_target_fields();
    Targets targets{.label = get_label(index)};
    if (fields.has_boxes) targets.geometry.boxes = get_boxes(index);
    if (fields.has_text) targets.text = get_text(index);
    return targets;
  }
  /// Returns the dataset's native class IDs, indexed by label, or an empty list if its format has none.
  virtual std::vector<int64_t> get_class_ids() const { return {}; }
  /// Returns the dataset's native ID of an image, such as COCO's, or nullopt if its format has none.
  virtual std::optional<ImageId> get_image_id(int64_t /*index*/) const { return {}; }
  /// Returns the name that identifies a sample in messages. For a file, it is the path.
  virtual std::string get_sample_name(int64_t index) const = 0;
  /// Returns the name that identifies a sample in predictions. It omits the container's path.
  virtual std::string get_output_name(int64_t index) const { return get_sample_name(index); }
  /// Reads one sample, whose views may point into `buffer`. Throws InputError.
  virtual Sample read_sample(int64_t index, Buffer& buffer) const = 0;
  /// Returns a hash of the samples' order, labels and names. Moving the dataset does not change it.
  virtual uint64_t compute_fingerprint() const = 0;
  /// Returns a hash that detects content changes that `compute_fingerprint` does not cover, without decoding.
  /// Throws InputError.
  virtual StorageHash hash_storage(int64_t /*index*/) const { return {}; }
  /// Returns the warnings from opening the dataset, such as the number of ignored files.
  virtual std::vector<std::string> get_warnings() const { return {}; }
  /// Returns which of "val" and "test" the same path provides through `SourceOptions::split`.
  virtual std::vector<std::string> get_splits() const { return {}; }
  /// Returns the user's dataset if it transforms and collates its own samples, and otherwise null. Such a
  /// source has no `read_sample`, and only its batches have masks, boxes and text.
  virtual const CollatedDataset* get_collated_dataset() const { return nullptr; }
  /// Returns the index of a sample in the dataset that this source is a subset of.
  virtual int64_t get_dataset_index(int64_t index) const { return index; }
};

using SourcePtr = std::shared_ptr<const Source>;

}  // namespace headrace
