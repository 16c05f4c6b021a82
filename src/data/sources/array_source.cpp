// Implements the source of images that are already decoded in memory.

#include "data/sources/array_source.hpp"
#include "core/error.hpp"
#include "data/sources/common/class_labels.hpp"

namespace headrace {
namespace {

class ArraySource : public LabeledSource {
 public:
  ArraySource(ImageArrays arrays, std::vector<std::string> class_names)
      : LabeledSource(std::move(arrays.labels), std::move(class_names), arrays.image_count),
        arrays_(std::move(arrays)) {}

  TargetFields get_target_fields() const override {
    return {.has_label = LabeledSource::get_target_fields().has_label, .has_mask = arrays_.masks != nullptr};
  }
  int get_channel_count() const override { return arrays_.channel_count; }
  std::string get_sample_name(int64_t index) const override {
    return fmt::format("{}[{}]", arrays_.name, index);
  }

  Sample read_sample(int64_t index, Buffer& /*buffer*/) const override {
    Sample sample{.image = {.pixels = get_image_view(index)}, .targets = {.label = get_label(index)}};
    if (arrays_.masks != nullptr)
      sample.targets.mask = make_view(arrays_.masks, arrays_.mask_label_bytes, SampleType::uint8, index);
    return sample;
  }

  uint64_t compute_fingerprint() const override {
    const size_t pixel_count = arrays_.image_count * arrays_.size.get_area();
    return hash_labels()
        .add({arrays_.images, pixel_count * get_image_view(0).get_pixel_bytes()})
        .add({arrays_.masks, arrays_.masks != nullptr ? pixel_count * arrays_.mask_label_bytes : 0})
        .value();
  }

 private:
  ImageView get_image_view(int64_t index) const {
    return make_view(arrays_.images, arrays_.channel_count, arrays_.sample_type, index);
  }

  ImageView make_view(const uint8_t* data, int channel_count, SampleType sample_type, int64_t index) const {
    const ptrdiff_t stride = ptrdiff_t{arrays_.size.width} * channel_count * get_sample_bytes(sample_type);
    return {data + index * arrays_.size.height * stride, stride, channel_count, Rect::from_size(arrays_.size),
            sample_type};
  }

  ImageArrays arrays_;
};

}  // namespace

SourcePtr make_array_source(ImageArrays arrays, std::vector<std::string> class_names) {
  if (Rect::from_size(arrays.size).empty() || arrays.size.get_area() > max_image_pixel_count ||
      arrays.channel_count < 1 || arrays.channel_count > max_channel_count) {
    fail_input(
        "{} contains images of {}x{} pixels in {} channels; use 1 to {} pixels, with 1 to {} channels as the "
        "last dimension",
        arrays.name, arrays.size.width, arrays.size.height, arrays.channel_count, max_image_pixel_count,
        max_channel_count);
  }
  return std::make_shared<ArraySource>(std::move(arrays), std::move(class_names));
}

SourcePtr make_array_source(ImageArrays arrays) { return make_array_source(std::move(arrays), {}); }

}  // namespace headrace
