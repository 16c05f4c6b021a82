#include "data/validation/learnability.hpp"

#include <fmt/format.h>

#include <cmath>
#include <cstring>
#include <set>

#include "core/error.hpp"
#include "core/random.hpp"
#include "image/codecs/decoder.hpp"
#include "image/mask.hpp"

namespace headrace {
namespace {

struct ScanBudget {
  int64_t sample_count;
  int64_t pixel_count;
};

constexpr ScanBudget image_budget{256, 30'000'000};
// The foreground may be in few masks, and uniform masks decode quickly.
constexpr ScanBudget mask_budget{2048, 400'000'000};
// Only the center of a larger image is decoded.
constexpr int max_region_side = 2048;
// A smaller evaluation set may have a single label value by chance.
constexpr int64_t min_evaluation_sample_count = 10;

struct ScanResult {
  bool is_disproved = false;
  int64_t sample_count = 0;  // The number of samples that were readable.

  bool is_confirmed() const { return !is_disproved && sample_count > 0; }
};

// Calls `visit_sample(sample, pixel_count)` in a fixed random order, until it returns true or the budget is
// spent. It adds the pixels that it reads to `pixel_count`.
template <class Visitor>
ScanResult scan_samples(const Source& source, ScanBudget budget, Visitor visit_sample) {
  const Permutation permutation(source.size(), PhiloxGenerator(0, RngStream::subset));
  Buffer buffer;
  ScanResult result;
  int64_t pixel_count = 0;
  for (int64_t position = 0; position < std::min(source.size(), budget.sample_count) &&
                             pixel_count < budget.pixel_count && !result.is_disproved;
       ++position) {
    try {
      result.is_disproved = visit_sample(source.read_sample(permutation(position), buffer), pixel_count);
      ++result.sample_count;
    } catch (const InputError&) {
      continue;
    }
  }
  return result;
}

std::string describe_scanned_samples(const ScanResult& result, const Source& source, std::string_view noun) {
  return result.sample_count == source.size()
             ? fmt::format("its {} {}", source.size(), noun)
             : fmt::format("{} of its {} {}, drawn at random", result.sample_count, source.size(), noun);
}

// Returns the intensity of each channel from 0 to 1 if all pixels of `region` are equal, else an empty list.
template <class Value>
std::vector<double> find_constant_color(const ImageView& pixels, Rect region, IntensityRange range) {
  const auto load_value = [&](const uint8_t* row, int index) {
    Value value{};
    std::memcpy(&value, row + index * sizeof(Value), sizeof(Value));
    return std::fmin(std::fmax(value, range.low), range.high);
  };
  std::vector<double> color(pixels.channel_count);
  for (int channel = 0; channel < pixels.channel_count; ++channel)
    color[channel] = load_value(pixels.at(region.x, region.y), channel);
  for (int y = region.y; y < region.get_bottom(); ++y) {
    for (int x = region.x; x < region.get_right(); ++x) {
      const uint8_t* pixel = pixels.at(x, y);
      if (x > region.x &&
          std::equal(pixel, pixel + pixels.get_pixel_bytes(), pixel - pixels.get_pixel_bytes()))
        continue;
      for (int channel = 0; channel < pixels.channel_count; ++channel) {
        if (load_value(pixel, channel) != color[channel]) return {};
      }
    }
  }
  for (double& value : color) value = (value - range.low) / (range.high - range.low);
  return color;
}

std::string check_images(const Source& source) {
  Decoder decoder;
  std::vector<double> first_color;
  const ScanResult result =
      scan_samples(source, image_budget, [&](const Sample& sample, int64_t& pixel_count) {
        const auto [width, height] = decoder.open(sample.image);
        const Rect region = intersect_rects({0, 0, width, height},
                                            {(width - max_region_side) / 2, (height - max_region_side) / 2,
                                             max_region_side, max_region_side});
        const ImageView pixels = decoder.decode(region);
        pixel_count += pixels.region.size().get_area();
        const auto find_color = pixels.sample_type == SampleType::uint8    ? find_constant_color<uint8_t>
                                : pixels.sample_type == SampleType::uint16 ? find_constant_color<uint16_t>
                                                                           : find_constant_color<float>;
        const std::vector<double> color =
            find_color(pixels, region, source.get_value_range(pixels.sample_type));
        if (first_color.empty()) first_color = color;
        return color.empty() || color != first_color;
      });
  if (!result.is_confirmed()) return "";
  return fmt::format(
      "the images are constant: every pixel is [{:.3g}], on a scale of 0 to 1, in {}; check the files, and "
      "data.value_range",
      fmt::join(first_color, ", "), describe_scanned_samples(result, source, "images"));
}

std::string check_masks(const Source& source, bool requires_two_values) {
  std::set<uint32_t> labels;
  const ScanResult result =
      scan_samples(source, mask_budget, [&](const Sample& sample, int64_t& pixel_count) {
        const ImageView& mask = sample.targets.mask;
        pixel_count += mask.region.size().get_area();
        for_each_run(mask, [&](const MaskRun& run) {
          if (labels.size() < 2 && run.value != get_ignore_value(mask.channel_count))
            labels.insert(run.value);
        });
        return labels.size() >= (requires_two_values ? 2 : 1);
      });
  if (!result.is_confirmed()) return "";
  return fmt::format(
      "every pixel {} in {}; check the masks, task.ignore_index and data.mask_encoding",
      labels.empty() ? "is ignored" : fmt::format("that is not ignored has the label {}", *labels.begin()),
      describe_scanned_samples(result, source, "masks"));
}

template <class Predicate>
bool has_sample(const Source& source, Predicate matches_index) {
  for (int64_t index = 0; index < source.size(); ++index) {
    if (matches_index(index)) return true;
  }
  return false;
}

std::string check_labels(const Source& source) {
  const int64_t label = source.get_label(0);
  if (has_sample(source, [&](int64_t index) { return source.get_label(index) != label; })) return "";
  const std::vector<std::string>& class_names = source.get_class_names();
  return fmt::format("its {} samples are all in one class, {}, and at least two classes are required; {}",
                     source.size(), class_names.at(label),
                     class_names.size() == 1
                         ? "if the class directories are one level deeper, pass their parent"
                         : "check the labels");
}

std::string check_boxes(const Source& source) {
  const auto is_usable = [](const Box& box) {
    return !box.is_crowd && box.right > box.left && box.bottom > box.top;
  };
  if (has_sample(source,
                 [&](int64_t index) { return std::ranges::any_of(source.get_boxes(index), is_usable); }))
    return "";
  return fmt::format(
      "its {} images have no usable box, which excludes crowd, difficult and empty boxes; check the "
      "annotations",
      source.size());
}

std::string check_texts(const Source& source) {
  const std::string text = source.get_text(0);
  if (has_sample(source, [&](int64_t index) { return source.get_text(index) != text; })) return "";
  return fmt::format("its {} samples all have the transcription \"{}\"; check the transcriptions",
                     source.size(), text);
}

}  // namespace

std::string find_unlearnable_cause(const Source& source, TargetFields required_fields, bool is_training_set) {
  const bool requires_two_values = is_training_set || source.size() >= min_evaluation_sample_count;
  const TargetFields fields = source.get_target_fields();
  std::string cause;
  if (required_fields.has_mask && fields.has_mask) {
    cause = check_masks(source, requires_two_values);
  } else if (required_fields.has_boxes && fields.has_boxes) {
    cause = check_boxes(source);
  } else if (required_fields.has_text && fields.has_text && requires_two_values) {
    cause = check_texts(source);
  } else if (required_fields.has_label && fields.has_label && requires_two_values) {
    cause = check_labels(source);
  }
  return cause.empty() && requires_two_values ? check_images(source) : cause;
}

}  // namespace headrace
