#include "data/sources/detection/detection_source.hpp"

#include <atomic>
#include <bit>
#include <cmath>
#include <unordered_map>

#include "core/error.hpp"
#include "core/hash.hpp"
#include "data/sources/file_source.hpp"
#include "data/sources/shard_layout.hpp"
#include "image/codecs/decoder.hpp"

namespace headrace {
namespace {

// The size and EXIF orientation from an image's header, which determine the box coordinates. All fields are 0
// until the header is read.
struct ImageHeader {
  uint64_t width : 30;
  uint64_t height : 30;
  uint64_t is_transposed : 1;
  uint64_t flip_x : 1;
  uint64_t flip_y : 1;
};

// Returns whether `image_size` is `declared_size` scaled uniformly, up to rounding.
bool has_same_aspect_ratio(Size declared_size, Size image_size) {
  const int64_t cross_difference =
      int64_t{declared_size.width} * image_size.height - int64_t{declared_size.height} * image_size.width;
  return std::abs(cross_difference) <=
         std::max({declared_size.width, declared_size.height, image_size.width, image_size.height});
}

// Maps `box` from the stored pixel layout, of size `stored_size`, to the transposed, EXIF-oriented image.
Box apply_orientation(Box box, const ImageHeader& header, Size stored_size) {
  const Box original_box = box;
  if (header.flip_x != 0)
    std::tie(box.left, box.right) =
        std::pair{stored_size.width - original_box.right, stored_size.width - original_box.left};
  if (header.flip_y != 0)
    std::tie(box.top, box.bottom) =
        std::pair{stored_size.height - original_box.bottom, stored_size.height - original_box.top};
  std::swap(box.left, box.top);
  std::swap(box.right, box.bottom);
  return box;
}

class DetectionSource : public Source, public Shardable {
 public:
  DetectionSource(DetectionAnnotations annotations, SourcePtr images)
      : annotations_(std::move(annotations)),
        images_(images ? std::move(images)
                       : make_file_source("", std::move(annotations_.image_paths), {}, {})),
        headers_(images_->size()) {}

  int64_t size() const override { return images_->size(); }
  TargetFields get_target_fields() const override { return {.has_boxes = true}; }
  const std::vector<std::string>& get_class_names() const override { return annotations_.class_names; }
  int64_t get_label(int64_t /*index*/) const override { return 0; }
  std::string get_sample_name(int64_t index) const override { return images_->get_sample_name(index); }
  std::vector<std::string> get_splits() const override { return annotations_.splits; }
  std::vector<std::string> get_warnings() const override { return annotations_.warnings; }
  std::vector<int64_t> get_class_ids() const override { return annotations_.class_ids; }

  std::optional<ImageId> get_image_id(int64_t index) const override {
    return annotations_.image_ids.empty() ? std::nullopt
                                          : std::optional<ImageId>(annotations_.image_ids[index]);
  }

  std::vector<Box> get_boxes(int64_t index) const override {
    if (const ImageHeader header = headers_[index]; header.width != 0)
      return compute_pixel_boxes(index, header);
    Buffer buffer;
    return annotations_.get_boxes(index).empty() ? std::vector<Box>()
                                                 : read_sample(index, buffer).targets.geometry.boxes;
  }

  Sample read_sample(int64_t index, Buffer& buffer) const override {
    Sample sample = images_->read_sample(index, buffer);
    if (annotations_.get_boxes(index).empty()) return sample;
    if (headers_[index].load().width == 0) headers_[index] = read_header(index, sample.image);
    sample.targets.geometry.boxes = compute_pixel_boxes(index, headers_[index]);
    return sample;
  }

  StorageHash hash_storage(int64_t index) const override { return images_->hash_storage(index); }
  std::optional<ShardLayout> get_shard_layout() const override { return find_shard_layout(*images_); }

  uint64_t compute_fingerprint() const override {
    Hasher hasher;
    hasher.add(images_->compute_fingerprint());
    for (const size_t offset : annotations_.box_offsets) hasher.add(offset);
    for (const Box& box : annotations_.boxes) {
      for (const float edge : {box.left, box.top, box.right, box.bottom})
        hasher.add(std::bit_cast<uint32_t>(edge));
      hasher.add(2 * box.label + (box.is_crowd ? 1 : 0));
    }
    for (const std::string& name : annotations_.class_names) hasher.add(as_bytes(name));
    return hasher.value();
  }

 private:
  ImageHeader read_header(int64_t index, const StoredImage& image) const {
    try {
      Decoder decoder;
      const Size size = decoder.open({.file = image.file, .pixels = image.pixels, .channel_limit = 1});
      const auto [is_transposed, flip_x, flip_y] = decoder.orientation();
      return {static_cast<uint64_t>(size.width), static_cast<uint64_t>(size.height), is_transposed, flip_x,
              flip_y};
    } catch (const InputError& error) {
      fail_input("{}: {}", get_sample_name(index), error.what());
    }
  }

  // Returns the boxes in pixels of the EXIF-oriented image.
  std::vector<Box> compute_pixel_boxes(int64_t index, const ImageHeader& header) const {
    const Size image_size{static_cast<int>(header.width), static_cast<int>(header.height)};
    Size declared_size = annotations_.is_normalized ? Size{1, 1}
                         : annotations_.declared_sizes[index].get_area() > 0
                             ? annotations_.declared_sizes[index]
                             : image_size;
    std::vector<Box> boxes(annotations_.get_boxes(index).begin(), annotations_.get_boxes(index).end());
    if (!annotations_.is_normalized && !has_same_aspect_ratio(declared_size, image_size)) {
      // Either the annotation tool ignored the EXIF orientation, or the annotations belong to another image.
      if (header.is_transposed == 0 ||
          !has_same_aspect_ratio(declared_size, {image_size.height, image_size.width})) {
        fail_input("{}: this image has {}x{} pixels, but its labels declare {}x{}", get_sample_name(index),
                   image_size.width, image_size.height, declared_size.width, declared_size.height);
      }
      for (Box& box : boxes) box = apply_orientation(box, header, declared_size);
      std::swap(declared_size.width, declared_size.height);
    }
    for (Box& box : boxes) {
      for (float* edge : {&box.left, &box.right})
        *edge = 1.0 * *edge * image_size.width / declared_size.width;
      for (float* edge : {&box.top, &box.bottom})
        *edge = 1.0 * *edge * image_size.height / declared_size.height;
    }
    BoxSanitizer().sanitize_boxes(boxes, image_size.width, image_size.height, "");
    return boxes;
  }

  DetectionAnnotations annotations_;
  SourcePtr images_;
  mutable std::vector<std::atomic<ImageHeader>> headers_;
};

}  // namespace

void DetectionAnnotations::add_image(std::string_view image_path, Size declared_size,
                                     std::vector<Box> image_boxes, std::string_view location) {
  if (declared_size.width <= 0 || declared_size.height <= 0) declared_size = {};
  const auto get_extent = [&](int dimension) {
    return is_normalized ? 1 : dimension > 0 ? static_cast<float>(dimension) : INFINITY;
  };
  sanitizer.sanitize_boxes(image_boxes, get_extent(declared_size.width), get_extent(declared_size.height),
                           location);
  image_paths.add(image_path);
  declared_sizes.push_back(declared_size);
  boxes.insert(boxes.end(), image_boxes.begin(), image_boxes.end());
  box_offsets.push_back(boxes.size());
}

void DetectionAnnotations::remap_classes(const std::vector<std::string>& training_classes) {
  if (training_classes.empty() || training_classes == class_names) return;
  std::unordered_map<std::string_view, int64_t> label_by_name;
  // The last of two equal names takes precedence, since exports list a supercategory before its members.
  for (int64_t label = 0; label < std::ssize(training_classes); ++label)
    label_by_name[training_classes[label]] = label;
  for (int64_t index = 0; index < image_paths.size(); ++index) {
    for (size_t i = box_offsets[index]; i < box_offsets[index + 1]; ++i) {
      const std::string& name = class_names[boxes[i].label];
      const auto it = label_by_name.find(name);
      if (it == label_by_name.end()) {
        fail_input(
            "{} has a box of the class '{}', which the training set or the class list lacks; use datasets "
            "with the same classes",
            image_paths[index], name);
      }
      boxes[i].label = it->second;
    }
  }
  std::vector<int64_t> ids(class_ids.empty() ? 0 : training_classes.size(), -1);
  for (size_t label = 0; label < class_ids.size(); ++label) {
    if (const auto it = label_by_name.find(class_names[label]); it != label_by_name.end())
      ids[it->second] = class_ids[label];
  }
  class_ids = std::move(ids);
  class_names = training_classes;
}

SourcePtr make_detection_source(DetectionAnnotations annotations, SourcePtr images) {
  if (!annotations.boxes.empty() && std::ranges::all_of(annotations.boxes, &Box::is_crowd)) {
    const auto index =
        std::ranges::upper_bound(annotations.box_offsets, 0U) - annotations.box_offsets.begin() - 1;
    fail_input(
        "all {0} boxes of the dataset, such as those of {1}, have {2} set, so training and evaluation would "
        "ignore "
        "them; set {2} to 0 for single objects",
        annotations.boxes.size(), annotations.image_paths[index],
        annotations.boxes[0].is_difficult ? "<difficult>" : "`iscrowd`");
  }
  std::ranges::move(annotations.sanitizer.get_warnings(), std::back_inserter(annotations.warnings));
  return std::make_shared<DetectionSource>(std::move(annotations), std::move(images));
}

}  // namespace headrace
