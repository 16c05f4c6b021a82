#include "data/sources/value_range.hpp"

#include <charconv>
#include <cmath>
#include <vector>

#include "core/error.hpp"
#include "core/options.hpp"
#include "image/sample_conversion.hpp"

namespace headrace {
namespace {

// Raster formats mark missing pixels with these values. Each is ignored only if it is far from all other
// data.
constexpr std::array<float, 12> no_data_values{0,      -999,  9999,   -9999,   32767,    -32767,
                                               -32768, 65535, -99999, -999999, -0x1p31F, 0x1p32F};
// Larger magnitudes, such as -3.4e38 and NetCDF's 9.97e36, are never measurements.
constexpr float max_data_magnitude = 1e30F;

// The ranges that datasets conventionally have, in the order of preference.
constexpr std::array<IntensityRange, 7> conventional_ranges{
    {{0, 1}, {-1, 1}, {0, 255}, {0, 1023}, {0, 4095}, {0, 16383}, {0, 65535}}};
// Data that covers less of a conventional range would have too little contrast in it.
constexpr double min_coverage = 1.0 / 8;
constexpr double min_unit_range_coverage = 1.0 / 32;
// The margin on each side of an unconventional range, as a fraction of the sampled span.
constexpr double margin_fraction = 0.25;
// A sample is a hot pixel if its distance from the rest of its image is over this multiple of the rest's
// span, and if the image has few such samples.
constexpr double min_outlier_distance = 3;
constexpr int64_t pixels_per_outlier = 2000;
constexpr int64_t min_allowed_outlier_count = 4;

constexpr IntensityRange empty_range{1e300, -1e300};

[[noreturn]] void reject_value_range(const ConfigNode& value) {
  fail_input(
      "{}value_range is {}; use [low, high] with low < high, auto, dtype, or a map from uint8, uint16 and "
      "float32 to ranges",
      format_location(value), to_inline_yaml(value));
}

IntensityRange parse_range(const ConfigNode& value) {
  if (value.kind != ConfigNode::Kind::list || value.items.size() != 2) reject_value_range(value);
  const auto parse_bound = [&](std::string_view text) {
    double bound = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), bound);
    if (error != std::errc() || end != text.end() || !(std::abs(bound) <= 1e3 * max_data_magnitude))
      reject_value_range(value);
    return bound;
  };
  const IntensityRange range{parse_bound(value.items[0].text), parse_bound(value.items[1].text)};
  if (static_cast<float>(range.low) >= static_cast<float>(range.high)) reject_value_range(value);
  return range;
}

bool contains_range(IntensityRange outer, IntensityRange inner) {
  return outer.low <= inner.low && inner.high <= outer.high;
}

void extend_range(IntensityRange& range, double value) {
  range = {std::min(range.low, value), std::max(range.high, value)};
}

bool is_measurement(float value) {
  return std::abs(value) < max_data_magnitude &&
         std::ranges::find(no_data_values, value) == no_data_values.end();
}

// Returns the extremes of the measurements in `channel` of the 8 pixels around (x, y).
IntensityRange find_neighbor_extremes(const ImageView& image, int x, int y, int channel) {
  IntensityRange extremes = empty_range;
  const Rect window = intersect_rects(image.region, {x - 1, y - 1, 3, 3});
  for (int row = window.y; row < window.get_bottom(); ++row) {
    for (int column = window.x; column < window.get_right(); ++column) {
      float value = 0;
      read_samples(image.at(column, row) + ptrdiff_t{channel} * get_sample_bytes(image.sample_type),
                   image.sample_type, {&value, 1});
      if ((column != x || row != y) && is_measurement(value)) extend_range(extremes, value);
    }
  }
  return extremes;
}

// Adds a margin for unseen images, and rounds outward to short decimal numbers.
IntensityRange add_margin(IntensityRange extremes, SampleType type) {
  const double span = extremes.high > extremes.low ? extremes.high - extremes.low : std::abs(extremes.high);
  const double exponent = std::floor(std::log10(span)) - 1;
  const double scale = std::pow(10, std::abs(exponent));
  const auto round_up = [&](double value) {
    return exponent < 0 ? std::ceil(value * scale) / scale : std::ceil(value / scale) * scale;
  };
  IntensityRange range{0 - round_up(margin_fraction * span - extremes.low),
                       round_up(extremes.high + margin_fraction * span)};
  if (extremes.low >= 0) range.low = std::max(range.low, 0.0);
  if (type == SampleType::uint16)
    range = {std::floor(range.low), std::min(std::ceil(range.high), get_full_range(type).high)};
  return range;
}

}  // namespace

std::string_view get_sample_type_name(SampleType type) {
  constexpr std::array names{"uint8", "uint16", "float32"};
  return names[static_cast<size_t>(type)];
}

IntensityRange get_full_range(SampleType type) {
  constexpr std::array max_values{255.0, 65535.0, 1.0};
  return {0, max_values[static_cast<size_t>(type)]};
}

ValueRanges ValueRanges::parse_option(const ConfigNode& value) {
  ValueRanges ranges;
  if (value.kind == ConfigNode::Kind::null || value.text == "auto") return ranges;
  size_t used_key_count = 0;
  for (const SampleType type : sample_types) {
    if (value.text == "dtype") {
      ranges[type] = get_full_range(type);
    } else if (value.kind != ConfigNode::Kind::map) {
      // A range for 12-bit files must not darken the 8-bit files of the same dataset.
      const IntensityRange range = parse_range(value);
      if (type != SampleType::uint8 || contains_range(get_full_range(type), range)) ranges[type] = range;
    } else if (const ConfigNode* range = value.find(get_sample_type_name(type))) {
      ranges[type] = parse_range(*range);
      ++used_key_count;
    }
  }
  if (used_key_count != value.keys.size()) reject_value_range(value);
  return ranges;
}

ConfigNode ValueRanges::to_config() const {
  ConfigNode config;
  for (const SampleType type : sample_types) {
    if (const std::optional<IntensityRange>& range = (*this)[type])
      config[get_sample_type_name(type)] = parse_yaml(fmt::format("[{}, {}]", range->low, range->high), "");
  }
  return config;
}

void ValueRanges::apply_defaults(const ValueRanges& defaults) {
  for (const SampleType type : sample_types) {
    if (!(*this)[type]) (*this)[type] = defaults[type];
  }
}

void ValueRangeEstimator::add_image(const ImageView& image) {
  std::vector<float> row(static_cast<size_t>(image.region.width) * image.channel_count);
  // The extremes after each sample is clamped to those of its neighbors, and the samples that this changed.
  IntensityRange clamped_extremes = empty_range;
  std::vector<float> peaks;
  for (int y = image.region.y; y < image.region.get_bottom(); ++y) {
    read_samples(image.at(image.region.x, y), image.sample_type, row);
    for (int i = 0; i < std::ssize(row); ++i) {
      const float value = row[i];
      // A value between the extremes cannot change the result.
      if (value >= clamped_extremes.low && value <= clamped_extremes.high) continue;
      if (const auto* match = std::ranges::find(no_data_values, value); match != no_data_values.end()) {
        no_data_mask_ |= 1U << (match - no_data_values.begin());
      } else if (std::abs(value) < max_data_magnitude) {
        const auto [low, high] = find_neighbor_extremes(image, image.region.x + i / image.channel_count, y,
                                                        i % image.channel_count);
        extend_range(clamped_extremes, low <= high ? std::clamp<double>(value, low, high) : value);
        if (value < clamped_extremes.low || value > clamped_extremes.high) peaks.push_back(value);
      }
    }
  }
  if (clamped_extremes == empty_range) return;
  extend_range(data_extremes_, clamped_extremes.low);
  extend_range(data_extremes_, clamped_extremes.high);

  const double max_distance = min_outlier_distance * (clamped_extremes.high - clamped_extremes.low);
  const auto is_outlier = [&](float value) {
    return std::max(clamped_extremes.low - value, value - clamped_extremes.high) > max_distance;
  };
  const int64_t max_outlier_count =
      image.channel_count *
      std::max(min_allowed_outlier_count, image.region.size().get_area() / pixels_per_outlier);
  // Points on a constant background are the content of the image.
  if (max_distance > 0 && std::ranges::count_if(peaks, is_outlier) <= max_outlier_count)
    std::erase_if(peaks, is_outlier);
  for (const float value : peaks) extend_range(data_extremes_, value);
}

IntensityRange ValueRangeEstimator::estimate_range(SampleType type) const {
  const double data_span = data_extremes_.high - data_extremes_.low;
  IntensityRange extremes = data_extremes_;
  for (size_t i = 0; i < no_data_values.size(); ++i) {
    const double value = no_data_values[i];
    const double gap = std::max(data_extremes_.low - value, value - data_extremes_.high);
    if ((no_data_mask_ >> i & 1) == 0 || (data_span > 0 && gap > data_span)) continue;
    extremes = {std::min(extremes.low, value), std::max(extremes.high, value)};
  }
  if (extremes.low > extremes.high || extremes == IntensityRange{0, 0}) return get_full_range(type);

  const double span = extremes.high - extremes.low;
  const auto* range = std::ranges::find_if(conventional_ranges, [&](IntensityRange candidate) {
    return contains_range(candidate, extremes) && (type == SampleType::float32 || candidate.high > 1);
  });
  if (range == conventional_ranges.end()) return add_margin(extremes, type);
  const double coverage = span / (range->high - range->low);
  const bool is_dark_integer_data = type == SampleType::uint16 && extremes.low <= span;
  const bool has_enough_contrast = coverage >= (range->high == 1 ? min_unit_range_coverage : min_coverage);
  return span == 0 || is_dark_integer_data || has_enough_contrast ? *range : add_margin(extremes, type);
}

}  // namespace headrace
