#include "data/sources/segmentation/mask_encoding.hpp"

#include <fmt/ranges.h>

#include <numeric>

#include "core/error.hpp"
#include "data/sources/segmentation/mask_color.hpp"
#include "data/sources/segmentation/mask_threshold.hpp"
#include "image/visualization/rgb_image.hpp"

namespace headrace {
namespace {

constexpr auto encoding_names = std::to_array<std::string_view>(
    {"indices", "binary", "threshold", "alpha", "colors", "one_based", "cityscapes"});

constexpr int64_t encoding_sample_size = 32;
// A color that the sample lacks is an error later, so colors are collected from more masks.
constexpr int64_t color_sample_size = 1024;
// Averaging 2x2 pixels, the weakest anti-aliasing, produces this many levels between black and white.
constexpr int min_intermediate_level_count = 3;

ConfigNode make_color_node(uint32_t color) {
  return ConfigNode::make_scalar(fmt::format("#{:06x}", __builtin_bswap32(color) >> 8));
}

ConfigNode make_color_list(const std::vector<uint32_t>& colors) {
  ConfigNode list{.kind = ConfigNode::Kind::list};
  std::ranges::transform(colors, std::back_inserter(list.items), make_color_node);
  return list;
}

// Returns whether all opaque pixels have one color, so that only alpha separates the classes.
bool is_foreground_in_alpha(const MaskFiles& files, const MaskStatistics& statistics) {
  std::set<uint32_t> opaque_values;
  visit_masks(files, statistics.mask_count, [&](const RawMask& mask) {
    for_each_run(mask.pixels, [&](const MaskRun& run) {
      const auto has_opaque_pixel = [&] {
        return std::memchr(mask.alpha.at(run.x, run.y), 255, run.length) != nullptr;
      };
      if (opaque_values.size() < 2 && (mask.alpha.data == nullptr || has_opaque_pixel()))
        opaque_values.insert(mask.pixels.channel_count == 1 ? make_gray_color(run.value) : run.value);
    });
    return opaque_values.size() < 2;
  });
  if (opaque_values.size() != 1 || statistics.colors.size() <= 1)
    return opaque_values.size() <= 1 && statistics.colors.size() <= 1;
  // If the color varies too, a dark gray is a background or a class index.
  const uint32_t color = *opaque_values.begin();
  return !is_gray_color(color) || (color & 255) >= foreground_threshold;
}

// Returns whether the masks are black and white, except near edges.
bool is_blurred_binary(const MaskFiles& files, const MaskStatistics& statistics) {
  const auto is_intermediate_color = [](uint32_t color) { return color != 0 && color != white_color; };
  if (!statistics.has_lossy_masks &&
      std::ranges::count_if(statistics.colors, is_intermediate_color) < min_intermediate_level_count)
    return false;
  std::array<int64_t, 256> histogram{};
  Buffer buffer;
  try {
    visit_masks(files, statistics.mask_count, [&](const RawMask& mask) {
      const ImageView levels = convert_to_gray_levels(mask, buffer);
      check_no_intermediate_area(levels, mask.is_lossy);
      for_each_run(levels, [&](const MaskRun& run) { histogram[run.value] += run.length; });
      return true;
    });
  } catch (const InputError&) {
    return false;
  }
  const auto count_pixels = [&](int low, int high) {
    return std::accumulate(histogram.begin() + low, histogram.begin() + high + 1, int64_t{0});
  };
  if (statistics.has_lossy_masks)
    return count_pixels(1, 255) == 0 || count_pixels(192, 255) > count_pixels(64, 191);
  // Thin structures with class indices have no constant area either, but they lack bright levels.
  return count_pixels(1, foreground_threshold - 1) > 0 && count_pixels(foreground_threshold, 254) > 0 &&
         2 * count_pixels(1, 254) < count_pixels(0, 255);
}

uint32_t get_voc_color(uint32_t label) {
  const auto [red, green, blue] = get_class_color(label);
  return red | green << 8 | blue << 16;
}

// Returns the color map of `get_color` if it has all `colors` at plausible class indices, and otherwise null.
ConfigNode match_standard_palette(const std::set<uint32_t>& colors, uint32_t (*get_color)(uint32_t),
                                  int class_count) {
  std::set<uint32_t> labels;
  for (uint32_t label = 0; label < ignore_label; ++label) {
    if (colors.contains(get_color(label))) labels.insert(label);
  }
  if (labels.size() < 2 || labels.size() + colors.count(get_color(ignore_label)) != colors.size() ||
      (class_count > 0 ? std::cmp_greater_equal(*labels.rbegin(), class_count) : are_values_sparse(labels)))
    return {};
  ConfigNode color_map;
  for (int label = 0; label <= std::max<int>(*labels.rbegin(), std::min<int>(class_count, ignore_label) - 1);
       ++label)
    color_map[std::to_string(label)] = make_color_node(get_color(label));
  color_map["ignore"] = make_color_node(get_color(ignore_label));
  return color_map;
}

// Colors that are gray class indices or from Pascal VOC's palette keep those indices. Others are numbered
// from dark to bright.
ConfigNode assign_colors(const MaskFiles& files, const std::set<uint32_t>& colors, const MaskOptions& options,
                         bool has_class_names) {
  for (const auto get_color : {make_gray_color, get_voc_color}) {
    if (ConfigNode color_map = match_standard_palette(colors, get_color, options.class_count);
        !color_map.items.empty())
      return color_map;
  }
  if (colors.size() >= ignore_label || (has_class_names && colors.size() > 2) ||
      (options.class_count > 0 && std::ssize(colors) > options.class_count)) {
    fail_input(
        "{}: the masks must be read by color, but the classes of their {}{} colors are unknown; set `colors` "
        "to each class's [red, green, blue], or mask_encoding to indices to use the palette indices",
        files.location, colors.size(), colors.size() == MaskStatistics::max_color_count ? " or more" : "");
  }
  std::vector sorted_colors(colors.begin(), colors.end());
  std::ranges::stable_sort(sorted_colors, {},
                           [](uint32_t color) { return (color & 255) + (color >> 8 & 255) + (color >> 16); });
  return make_color_list(sorted_colors);
}

}  // namespace

std::string parse_mask_encoding_option(Options& options) {
  std::vector<std::string> choices{"auto"};
  choices.insert(choices.end(), encoding_names.begin(), encoding_names.end());
  return options.with_scope(OptionScope::process)
      .get_choice("mask_encoding", "auto", std::move(choices),
                  "how mask values represent classes; auto infers it from the training masks");
}

std::optional<MaskEncoding> parse_mask_encoding(std::string_view name) {
  if (name == "auto") return {};
  const auto* match = std::ranges::find(encoding_names, name);
  if (match == encoding_names.end())
    fail_input("mask_encoding is {}; use auto or one of {}", name, fmt::join(encoding_names, ", "));
  return static_cast<MaskEncoding>(match - encoding_names.begin());
}

std::string get_mask_encoding_name(MaskEncoding encoding) {
  return std::string(encoding_names[static_cast<int>(encoding)]);
}

bool are_values_sparse(const std::set<uint32_t>& values) {
  return !values.empty() && *values.rbegin() >= std::max<size_t>(16, 4 * values.size());
}

InferredEncoding infer_mask_encoding(const MaskFiles& files, const MaskOptions& options,
                                     const ColorMap& color_map, bool is_training_split) {
  const int class_count = options.class_count;
  const auto infer_colors = [&] {
    const std::set<uint32_t> colors = collect_mask_statistics(files, color_sample_size, false).colors;
    return InferredEncoding{MaskEncoding::colors,
                            assign_colors(files, colors, options, !color_map.class_names.empty())};
  };
  if (options.encoding == "colors") return infer_colors();
  const bool has_color_map = !color_map.label_by_color.empty();
  if (has_color_map && class_count > 2) return {MaskEncoding::colors};

  const MaskStatistics statistics = collect_mask_statistics(files, encoding_sample_size, class_count > 2);
  // Without a class count, an explicit ignore_index of 255 states that white is not a class.
  const bool allows_binary = class_count <= 2 && (class_count > 0 || options.ignore_index != ignore_label);
  if (allows_binary && statistics.has_varying_alpha && is_foreground_in_alpha(files, statistics))
    return {MaskEncoding::alpha};
  if (allows_binary && is_blurred_binary(files, statistics)) return {MaskEncoding::threshold};
  if (has_color_map) {
    const bool is_binary = allows_binary && !color_map.has_only_gray_colors() && !statistics.has_rgb_masks &&
                           statistics.is_black_and_white();
    return {is_binary ? MaskEncoding::binary : MaskEncoding::colors};
  }

  if (statistics.has_palette_conflict) {
    if (allows_binary && statistics.colors == std::set{0U, white_color}) return {MaskEncoding::binary};
    // More colors than classes and a void color mean that the palettes are arbitrary.
    const bool has_arbitrary_colors = class_count > 0 && std::ssize(statistics.colors) > class_count + 1;
    return has_arbitrary_colors ? InferredEncoding{} : infer_colors();
  }
  if (statistics.has_colored_rgb_pixels) {
    const bool has_one_foreground_color =
        class_count <= 2 && statistics.colors.size() == 2 && statistics.colors.contains(0);
    return has_one_foreground_color
               ? InferredEncoding{MaskEncoding::colors, make_color_list({0, *statistics.colors.rbegin()})}
               : InferredEncoding{};
  }
  const int64_t ignore_index = options.ignore_index.value_or(get_default_ignore_index(class_count));
  if (statistics.is_black_and_white()) {
    if (allows_binary) return {MaskEncoding::binary};
    if (is_training_split && class_count > 2 && statistics.values.contains(ignore_index)) {
      fail_input(
          "{}: the masks contain only 0 and {}, but there are {} classes; use 2 classes if {} is the "
          "foreground, or set mask_encoding to indices",
          files.location, *statistics.values.rbegin(), class_count, *statistics.values.rbegin());
    }
  }

  std::set<uint32_t> labels = statistics.values;
  labels.erase(ignore_index);
  if (are_values_sparse(labels) && statistics.palette.get_colors().empty() &&
      !color_map.is_gray_value_label) {
    // The gray levels are the classes if there are equally many, and they cannot be indices.
    if (std::ssize(statistics.colors) == class_count &&
        std::cmp_greater_equal(*labels.rbegin(), class_count) &&
        (ignore_index == ignore_label || !statistics.values.contains(ignore_index))) {
      return {MaskEncoding::colors, assign_colors(files, statistics.colors, options, false)};
    }
    if (class_count == 0 && statistics.has_rgb_masks) return {MaskEncoding::colors};
  }
  return {.encoding = MaskEncoding::indices, .palette = statistics.palette};
}

}  // namespace headrace
