#include "data/sources/segmentation/mask_sample.hpp"
#include "core/text/line_reader.hpp"

#include "core/error.hpp"
#include "core/random.hpp"
#include "data/sources/segmentation/mask_color.hpp"
#include "image/annotation.hpp"
#include "image/mask.hpp"

namespace headrace {
namespace {

constexpr int64_t max_corrupt_mask_count = 256;
// After this multiple of the requested sample size, one informative mask suffices, as objects may be rare.
constexpr int64_t max_oversampling_factor = 8;
constexpr std::string_view complete_palette_key = "is_complete";

// A palette that was generated from one image's colors is shorter, or is padded with black.
bool is_complete_palette(ByteSpan palette) {
  return has_palette_entry(palette, 255) && get_palette_color(palette, 255) != 0;
}

bool is_black_or_white(uint32_t value) { return value == 0 || value == 255 || value == wide_ignore_label; }

// Returns the distinct values of `pixels`, or at least `max_count` of them.
std::set<uint32_t> collect_values(const ImageView& pixels, size_t max_count) {
  std::set<uint32_t> values;
  std::array<int64_t, 256> recent_values{};
  recent_values.fill(-1);
  for_each_run(pixels, [&](const MaskRun& run) {
    if (std::exchange(recent_values[run.value % 251], run.value) != run.value && values.size() < max_count)
      values.insert(run.value);
  });
  return values;
}

class StatisticsAccumulator {
 public:
  // Returns whether the mask has information about the encoding.
  bool add_mask(const RawMask& mask, bool expects_many_classes) {
    statistics_.max_pixel_count = std::max(statistics_.max_pixel_count, mask.pixels.region.size().get_area());
    statistics_.has_lossy_masks |= mask.is_lossy;
    const bool is_rgb = mask.pixels.channel_count == 3;
    const bool has_varying_alpha = mask.alpha.data != nullptr && collect_values(mask.alpha, 2).size() > 1;
    statistics_.has_varying_alpha |= has_varying_alpha;
    const std::set<uint32_t> values = collect_values(mask.pixels, mask.is_lossy ? 2
                                                                  : is_rgb ? MaskStatistics::max_color_count
                                                                           : SIZE_MAX);
    if (mask.is_lossy) return values.size() > 1 || expects_many_classes;
    statistics_.has_rgb_masks |= is_rgb;
    bool has_other_value = false;
    for (const uint32_t value : values) {
      has_other_value |= is_rgb ? value != 0 && value != white_color : !is_black_or_white(value);
      if (!mask.has_nodata_value || value != wide_ignore_label) add_value(mask, value);
    }
    return expects_many_classes ? has_other_value : values.size() > 1 || has_varying_alpha;
  }

  MaskStatistics release_statistics() {
    // An optimizer converts some grayscale files to palettes of their gray levels, and leaves the others.
    const auto& colors = statistics_.palette.get_colors();
    const auto is_gray_entry = [](const auto& entry) { return is_gray_color(entry.second); };
    for (const auto& [index, color] : colors) {
      if ((color & 255) != index && gray_levels_.contains(color & 255) &&
          std::ranges::all_of(colors, is_gray_entry))
        statistics_.has_palette_conflict = true;
    }
    return std::move(statistics_);
  }

 private:
  void add_value(const RawMask& mask, uint32_t value) {
    uint32_t color = make_gray_color(mask.is_bilevel ? 255 * value : value);
    if (mask.pixels.channel_count == 3) {
      color = value;
      statistics_.has_colored_rgb_pixels |= !is_gray_color(color);
      if (is_gray_color(color)) add_gray_level(color & 255);
    } else if (has_palette_entry(mask.palette, value)) {
      color = get_palette_color(mask.palette, value);
      statistics_.has_palette_conflict |= statistics_.palette.find_conflict(mask.palette, value).has_value();
      statistics_.palette.add(mask.palette, value);
      statistics_.values.insert(value);
    } else if (!mask.is_bilevel) {
      add_gray_level(value);
    }
    if (mask.pixels.channel_count != 2 && statistics_.colors.size() < MaskStatistics::max_color_count)
      statistics_.colors.insert(color);
  }

  void add_gray_level(uint32_t level) {
    statistics_.values.insert(level);
    gray_levels_.insert(level);
  }

  MaskStatistics statistics_;
  std::set<uint32_t> gray_levels_;
};

}  // namespace

int64_t visit_masks(const MaskFiles& files, int64_t max_count,
                    const std::function<bool(const RawMask&)>& callback) {
  // Datasets are often sorted by class, so the first masks are not representative.
  const Permutation permutation(files.count, PhiloxGenerator(0, RngStream::subset));
  MaskDecoder decoder;
  Buffer buffer;
  int64_t position = 0;
  for (int64_t corrupt_count = 0;
       position < std::min(files.count, max_count) && corrupt_count < max_corrupt_mask_count;) {
    RawMask mask;
    try {
      mask = decoder.decode(files.read_mask(permutation(position++), buffer));
    } catch (const InputError&) {
      ++corrupt_count;
      continue;
    }
    if (!callback(mask)) break;
  }
  return position;
}

ReferencePalette ReferencePalette::from_config(const ConfigNode& config) {
  ReferencePalette palette;
  palette.has_complete_palette_ = config.find(complete_palette_key) != nullptr;
  for (size_t i = 0; i < config.keys.size(); ++i) {
    if (const auto index = parse_integer(config.keys[i]))
      palette.add_color(*index, parse_integer(config.items[i].text).value_or(0));
  }
  return palette;
}

ConfigNode ReferencePalette::to_config() const {
  ConfigNode config;
  for (const auto& [index, color] : color_by_index_)
    config[std::to_string(index)] = ConfigNode::make_scalar(std::to_string(color));
  if (has_complete_palette_) config[complete_palette_key] = ConfigNode::make_scalar("true");
  return config;
}

void ReferencePalette::add(ByteSpan palette, uint32_t index) {
  has_complete_palette_ |= is_complete_palette(palette);
  add_color(index, get_palette_color(palette, index));
}

void ReferencePalette::add_color(uint32_t index, uint32_t color) {
  if (color_by_index_.emplace(index, color).second) index_by_color_.emplace(color, index);
}

std::optional<std::string> ReferencePalette::find_conflict(ByteSpan palette, uint32_t index) const {
  const uint32_t color = get_palette_color(palette, index);
  const auto reference = color_by_index_.find(index);
  if (reference != color_by_index_.end() && reference->second == color) return {};
  if (const auto other = index_by_color_.find(color);
      other != index_by_color_.end() &&
      (!has_palette_entry(palette, other->second) || get_palette_color(palette, other->second) != color))
    return fmt::format("that color at index {}", other->second);
  if (reference == color_by_index_.end() || has_complete_palette_ || is_complete_palette(palette)) return {};
  return fmt::format("{} there", format_color(reference->second));
}

bool MaskStatistics::is_black_and_white() const {
  return !values.empty() && *values.rbegin() > 0 && !has_colored_rgb_pixels &&
         std::ranges::all_of(values, is_black_or_white);
}

MaskStatistics collect_mask_statistics(const MaskFiles& files, int64_t min_mask_count,
                                       bool expects_many_classes) {
  StatisticsAccumulator accumulator;
  int64_t visited_count = 0;
  int64_t informative_count = 0;
  const int64_t mask_count = visit_masks(files, files.count, [&](const RawMask& mask) {
    informative_count += accumulator.add_mask(mask, expects_many_classes) ? 1 : 0;
    return informative_count <
           (++visited_count < max_oversampling_factor * min_mask_count ? min_mask_count : 1);
  });
  MaskStatistics statistics = accumulator.release_statistics();
  statistics.mask_count = mask_count;
  return statistics;
}

ForegroundValues collect_foreground_values(const MaskFiles& files) {
  constexpr int64_t sample_size = 32;
  int64_t mask_index = 0;
  MaskFiles tracked_files = files;
  tracked_files.read_mask = [&](int64_t index, Buffer& buffer) {
    return files.read_mask(mask_index = index, buffer);
  };
  ForegroundValues result;
  int64_t informative_count = 0;
  visit_masks(tracked_files, max_oversampling_factor * sample_size, [&](const RawMask& mask) {
    std::set<uint32_t> values;
    for (const uint32_t value : collect_values(mask.pixels, 3))
      values.insert(mask.pixels.channel_count == 3 && is_gray_color(value) ? value & 255 : value);
    const bool has_background = values.erase(0) > 0;
    if (values.empty()) return true;
    if (values == std::set{1U}) {
      result.mask_with_1 = mask_index;
    } else if (values != std::set{255U}) {
      result.has_other_masks = true;
    } else if (has_background) {
      result.mask_with_255 = mask_index;
    }
    // An ambiguous sample is extended, since one mask with both values resolves it.
    return !result.has_other_masks && (++informative_count < sample_size || result.mask_with_255);
  });
  return result;
}

}  // namespace headrace
