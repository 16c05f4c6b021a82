#include "data/sources/pixel_format.hpp"

#include <cstring>
#include <functional>
#include <map>

#include "core/error.hpp"
#include "core/random.hpp"
#include "data/external/request_queue.hpp"
#include "data/sources/forwarding_source.hpp"
#include "image/codecs/decoder.hpp"
#include "image/plan/plan.hpp"
#include "image/sample_conversion.hpp"

namespace headrace {
namespace {

constexpr int64_t max_sampled_image_count = 256;
// The sample ends after this many values (pixels times channels), so that large images do not delay opening.
constexpr int64_t max_sampled_value_count = int64_t{1} << 25;
// These limits replace it until the sample has enough images.
constexpr int64_t min_sampled_image_count = 8;
constexpr int64_t max_initial_value_count = int64_t{1} << 29;

// Calls `visit_image(index, decoder)` for each readable image of the fixed sample, with its header parsed.
void visit_sampled_images(const Source& source, int64_t probe_count,
                          const std::function<void(int64_t, Decoder&)>& visit_image) {
  if (source.size() == 0) return;
  const Permutation permutation(source.size(), PhiloxGenerator(0, RngStream::subset));
  Buffer buffer;
  Decoder decoder;
  bool is_ordinary = true;
  int64_t value_count = 0;
  for (int64_t position = 0; position < std::min(source.size(), max_sampled_image_count); ++position) {
    if ((is_ordinary && position >= probe_count) ||
        value_count >
            (position < min_sampled_image_count ? max_initial_value_count : max_sampled_value_count))
      return;
    const int64_t index = (permutation(position) - permutation(0) + source.size()) % source.size();
    try {
      const Sample sample = source.read_sample(index, buffer);
      const Size size = decoder.open(sample.image);
      is_ordinary &=
          decoder.get_sample_type() == SampleType::uint8 && is_gray_or_rgb(decoder.get_channel_count());
      value_count += size.get_area() * decoder.get_channel_count();
      visit_image(index, decoder);
    } catch (const InputError&) {
      continue;
    } catch (const CallbackError& error) {
      if (!error.is_skippable) throw;
    }
  }
}

// The inferred option that makes the inferred `channels` select channels, as the user's option does.
constexpr std::string_view channel_selection_key = "_selects_channels";

// TIFF writers mark the fourth band of an 8-bit image as alpha by default, even if it is near infrared. Real
// alpha is mostly transparent or opaque.
bool has_band_marked_as_alpha(const Source& source) {
  constexpr int rgba_channel_count = 4;
  constexpr int max_region_side = 512;
  int64_t pixel_count = 0;
  int64_t translucent_count = 0;
  Buffer buffer;
  Decoder decoder;
  for (int64_t position = 0; position < std::min(source.size(), min_sampled_image_count); ++position) {
    try {
      StoredImage image =
          source
              .read_sample(position * source.size() / std::min(source.size(), min_sampled_image_count),
                           buffer)
              .image;
      if (image.channel_limit != 0) return false;
      if (!as_text(image.file).starts_with("II") && !as_text(image.file).starts_with("MM")) return false;
      decoder.open(image);
      if (decoder.get_channel_count() != 3 || decoder.get_sample_type() != SampleType::uint8) return false;
      image.channel_limit = rgba_channel_count;
      const Size size = decoder.open(image);
      if (decoder.get_channel_count() != rgba_channel_count) return false;
      const Rect region = intersect_rects(
          Rect::from_size(size), {(size.width - max_region_side) / 2, (size.height - max_region_side) / 2,
                                  max_region_side, max_region_side});
      const ImageView pixels = decoder.decode(region);
      pixel_count += region.size().get_area();
      for (int y = region.y; y < region.get_bottom(); ++y) {
        for (int x = region.x; x < region.get_right(); ++x)
          translucent_count += pixels.at(x, y)[3] % 255 != 0 ? 1 : 0;
      }
    } catch (const InputError&) {
      continue;
    } catch (const CallbackError& error) {
      if (!error.is_skippable) throw;
    }
  }
  return 2 * translucent_count > pixel_count;
}

// Applies the option `channels`. Its images keep their sample type.
class ChannelSelectionSource : public ForwardingSource {
 public:
  ChannelSelectionSource(SourcePtr parent, int channel_count)
      : ForwardingSource(std::move(parent)), channel_count_(channel_count) {}

  Sample read_sample(int64_t index, Buffer& buffer) const override {
    Sample sample = parent().read_sample(index, buffer);
    StoredImage& image = sample.image;
    const int parent_limit = image.channel_limit;
    if (image.pixels.data == nullptr && channel_count_ > 1) {
      image.channel_limit = parent_limit != 0 ? std::min(parent_limit, channel_count_) : channel_count_;
      return sample;
    }
    thread_local Decoder decoder;
    try {
      image.channel_limit = parent_limit != 0 ? parent_limit : max_channel_count;
      decoder.open(image);
      // The decoder can select the first band of a file, but it does not convert RGB to grayscale.
      if (image.pixels.data != nullptr ? decoder.get_channel_count() > channel_count_
                                       : decoder.get_channel_count() == 3)
        return copy_reduced_sample(std::move(sample), decoder.decode_all(), buffer);
    } catch (const InputError& error) {
      fail_input("{}: {}", get_sample_name(index), error.what());
    }
    image.channel_limit = channel_count_;
    return sample;
  }

 private:
  // `pixels` and the sample's mask may point into `buffer`, so the result is assembled elsewhere first.
  Sample copy_reduced_sample(Sample sample, const ImageView& pixels, Buffer& buffer) const {
    thread_local Buffer staging_buffer;
    ImageView& mask = sample.targets.mask;
    const size_t image_bytes =
        pixels.region.size().get_area() * channel_count_ * get_sample_bytes(pixels.sample_type);
    const size_t mask_offset = image_bytes + image_bytes % 2;
    const size_t total_bytes = mask_offset + mask.get_row_bytes() * mask.region.height;
    uint8_t* data = staging_buffer.reserve(total_bytes);
    sample.image = {.pixels = reduce_channels(pixels, channel_count_, data)};
    for (int y = 0; y < mask.region.height; ++y)
      std::memcpy(data + mask_offset + y * mask.get_row_bytes(), mask.at(0, y), mask.get_row_bytes());
    if (mask.data != nullptr) {
      mask.data = data + mask_offset;
      mask.stride = static_cast<ptrdiff_t>(mask.get_row_bytes());
    }
    std::swap(buffer, staging_buffer);
    return sample;
  }

  int channel_count_;
};

// Reads files as a run with checkpoint format 1 and no inferred options did.
class FirstPageSource : public ForwardingSource {
 public:
  using ForwardingSource::ForwardingSource;

  Sample read_sample(int64_t index, Buffer& buffer) const override {
    Sample sample = parent().read_sample(index, buffer);
    sample.image.channel_limit = first_page_color_limit;
    return sample;
  }
};

class PixelFormatSource : public ForwardingSource {
 public:
  PixelFormatSource(SourcePtr parent, int channel_count, const ValueRanges& ranges,
                    ConfigNode inferred_options)
      : ForwardingSource(std::move(parent)),
        channel_count_(channel_count),
        ranges_(ranges),
        inferred_options_(std::move(inferred_options)) {}

  int get_channel_count() const override { return channel_count_; }
  IntensityRange get_value_range(SampleType type) const override { return ranges_.get_range(type); }
  ConfigNode get_inferred_options() const override { return inferred_options_; }

 private:
  int channel_count_;
  ValueRanges ranges_;
  ConfigNode inferred_options_;
};

PixelOptions parse_inferred_options(const ConfigNode& inferred_options) {
  Options options(inferred_options);
  return parse_pixel_options(options);
}

// Maps each channel count that occurs in the sample to the index of the first such image.
using ChannelCountExamples = std::map<int, int64_t>;

int infer_channel_count(const Source& source, const ChannelCountExamples& examples) {
  const auto multiband_example =
      std::ranges::find_if(examples, [](const auto& example) { return !is_gray_or_rgb(example.first); });
  if (multiband_example == examples.end())
    return std::max(source.get_channel_count(), examples.empty() ? 1 : examples.rbegin()->first);
  if (examples.size() > 1) {
    const auto [min_count, min_index] = *examples.begin();
    const auto [max_count, max_index] = *examples.rbegin();
    fail_input(
        "{} has {} channels, but {} has {}; give all images the same channels, or set channels to {} to use "
        "only "
        "the first ones",
        source.get_sample_name(max_index), max_count, source.get_sample_name(min_index), min_count,
        min_count == 1 && examples.contains(3) ? 3 : min_count);
  }
  return multiband_example->first;
}

void validate_channel_count(const Source& source, const ChannelCountExamples& examples, int channel_count,
                            bool is_set_by_user) {
  for (const auto& [image_channel_count, index] : examples) {
    if (image_channel_count == channel_count || (image_channel_count == 1 && channel_count == 3)) continue;
    if (is_set_by_user) {
      fail_input("channels is {}, but {} has only {}; use at most {}", channel_count,
                 source.get_sample_name(index), image_channel_count, image_channel_count);
    }
    fail_input("{} has {} channels, but the training set has {}; {}", source.get_sample_name(index),
               image_channel_count, channel_count,
               image_channel_count > channel_count
                   ? fmt::format("set channels to {} to use only the first ones", channel_count)
                   : "use images with the same channels");
  }
}

}  // namespace

PixelOptions parse_pixel_options(Options& options) {
  PixelOptions pixel_options{
      options.get_raw("value_range",
                      "the [low, high] sample values that map to 0 and 1, or dtype for the full range of the "
                      "type; by default, inferred for 16-bit and float images"),
      options
          .get_optional<int>("channels",
                             "uses the first N channels, and 1 converts RGB to grayscale; by default, all",
                             {1, max_channel_count})
          .value_or(0)};
  ValueRanges::parse_option(pixel_options.value_range);
  return pixel_options;
}

ValueRanges get_configured_ranges(const SourceOptions& options) {
  ValueRanges ranges = ValueRanges::parse_option(options.pixels.value_range);
  ranges.apply_defaults(
      ValueRanges::parse_option(parse_inferred_options(options.inferred_options).value_range));
  return ranges;
}

SourcePtr apply_pixel_format(SourcePtr source, const SourceOptions& options, int64_t probe_count) {
  ConfigNode inferred_options = source->get_inferred_options();
  const PixelOptions own_options = parse_inferred_options(inferred_options);
  ValueRanges ranges = get_configured_ranges(options);
  ranges.apply_defaults(ValueRanges::parse_option(own_options.value_range));
  const bool has_user_channel_count = options.pixels.channel_count > 0;
  int channel_count = has_user_channel_count ? options.pixels.channel_count
                                             : parse_inferred_options(options.inferred_options).channel_count;
  if (!has_user_channel_count && options.inferred_options.find("_first_page_only") != nullptr)
    source = std::make_shared<FirstPageSource>(std::move(source));
  const bool has_marked_band =
      channel_count == 0 && probe_count >= min_sampled_image_count && has_band_marked_as_alpha(*source);
  if (has_marked_band) {
    channel_count = 4;
    inferred_options[channel_selection_key] = ConfigNode::make_scalar("true");
  }
  if (has_user_channel_count || channel_count == 1 || has_marked_band ||
      options.inferred_options.find(channel_selection_key) != nullptr)
    source = std::make_shared<ChannelSelectionSource>(std::move(source), channel_count);

  ChannelCountExamples examples;
  std::map<SampleType, ValueRangeEstimator> estimators;
  visit_sampled_images(*source, probe_count, [&](int64_t index, Decoder& decoder) {
    if (const SampleType type = decoder.get_sample_type(); type != SampleType::uint8 && !ranges[type]) {
      const ImageView pixels = decoder.decode_all();
      estimators[type].add_image(pixels);
    }
    examples.emplace(decoder.get_channel_count(), index);
  });
  for (const auto& [type, estimator] : estimators) ranges[type] = estimator.estimate_range(type);
  if (channel_count > 0) {
    validate_channel_count(*source, examples, channel_count, has_user_channel_count);
  } else {
    channel_count = infer_channel_count(*source, examples);
  }

  const bool has_default_channel_count =
      is_gray_or_rgb(channel_count) && channel_count == source->get_channel_count();
  if (has_default_channel_count && ranges.to_config().kind == ConfigNode::Kind::null) return source;

  ValueRanges inferred_ranges;
  const ValueRanges user_ranges = ValueRanges::parse_option(options.pixels.value_range);
  for (const SampleType type : sample_types) {
    if (!user_ranges[type]) inferred_ranges[type] = ranges[type];
  }
  inferred_options.erase("value_range");
  if (ConfigNode value = inferred_ranges.to_config(); value.kind != ConfigNode::Kind::null)
    inferred_options["value_range"] = std::move(value);
  if (has_user_channel_count) {
    inferred_options.erase("channels");
  } else if (!has_default_channel_count) {
    inferred_options["channels"] = ConfigNode::make_scalar(std::to_string(channel_count));
  }
  if (inferred_options.keys.empty()) inferred_options = {};
  return std::make_shared<PixelFormatSource>(std::move(source), channel_count, ranges,
                                             std::move(inferred_options));
}

ValueRanges find_used_ranges(const Source& source) {
  ValueRanges ranges;
  visit_sampled_images(source, default_probe_count, [&](int64_t /*index*/, const Decoder& decoder) {
    ranges[decoder.get_sample_type()] = source.get_value_range(decoder.get_sample_type());
  });
  return ranges;
}

}  // namespace headrace
