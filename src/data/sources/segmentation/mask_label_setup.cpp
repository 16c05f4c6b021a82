// Implements the construction of MaskLabelMapper, which decides the class names, encoding and class count.

#include "core/error.hpp"
#include "core/text/line_reader.hpp"
#include "data/sources/segmentation/cityscapes.hpp"
#include "data/sources/segmentation/class_count.hpp"
#include "data/sources/segmentation/mask_label_mapper.hpp"
#include "image/annotation.hpp"

namespace headrace {
namespace {

// The keys of the inferred options.
constexpr std::string_view encoding_key = "mask_encoding";
constexpr std::string_view colors_key = "colors";
constexpr std::string_view class_count_key = "task.classes";
constexpr std::string_view palette_key = "_mask_palette";
constexpr std::string_view foreground_key = "_mask_foreground";

}  // namespace

MaskLabelMapper::MaskLabelMapper(const SourceOptions& options, const std::filesystem::path& directory,
                                 const MaskFiles& files, const LayoutLabels& layout_labels)
    : options_(options.masks), color_map_(ColorMap::load_color_map(options.masks.colors, directory)) {
  resolve_class_names(options, layout_labels);
  resolve_encoding(options, files, layout_labels);
  // A list with one name omits the background.
  if (has_two_classes(encoding_) && color_map_.class_names.size() == 1) {
    color_map_.class_names.insert(color_map_.class_names.begin(), "background");
    if (options.masks.class_count == 0) options_.class_count = 2;
  }
  if (options_.needs_class_count && options_.class_count == 0)
    resolve_class_count(options.inferred_options, files);
  if (!layout_labels.encoding) check_foreground_values(options, files);
}

// If the foreground is 1 in some masks and 255 in others, the latter would become the ignore index.
void MaskLabelMapper::check_foreground_values(const SourceOptions& options, const MaskFiles& files) {
  // The trainer also passes the default ignore index, so there it does not show that the user has set it.
  const bool has_explicit_ignore_index = options_.ignore_index && !options_.needs_class_count;
  if (options_.encoding != "auto" || encoding_ != MaskEncoding::indices || options_.class_count > 2 ||
      has_explicit_ignore_index || get_ignore_index() != ignore_label)
    return;
  const bool is_encoding_stored = options.inferred_options.find(encoding_key) != nullptr;
  if (is_encoding_stored ? options.inferred_options.find(foreground_key) == nullptr
                         : options.split != "train")
    return;
  const ForegroundValues values = collect_foreground_values(files);
  if (values.has_other_masks) return;
  if (values.mask_with_255) {
    fail_input(
        "{}: {} has only 0 and 255, but {} only 0 and 1; {}", files.location,
        files.get_mask_name(*values.mask_with_255),
        values.mask_with_1 ? files.get_mask_name(*values.mask_with_1) + " has" : "the training masks have",
        foreground_255_hint);
  }
  rejects_foreground_255_ = is_encoding_stored || values.mask_with_1;
  if (rejects_foreground_255_) inferred_options_[foreground_key] = ConfigNode::make_scalar("1");
}

void MaskLabelMapper::resolve_class_names(const SourceOptions& options, const LayoutLabels& layout_labels) {
  std::vector<std::string>& names = color_map_.class_names;
  // The last name may be that of the ignored pixels, except in the training set's 256 names.
  const bool may_name_ignored_pixels = options_.ignore_index || !names.empty();
  if (names.empty()) names = layout_labels.class_names;
  if (names.empty() && options_.encoding == "cityscapes") names = cityscapes::get_class_names();
  if (names.empty()) names = options.class_names;
  if (may_name_ignored_pixels && !names.empty() && get_ignore_index() + 1 == std::ssize(names))
    names.pop_back();
  if (options_.class_count == 0) options_.class_count = static_cast<int>(names.size());
}

void MaskLabelMapper::resolve_encoding(const SourceOptions& options, const MaskFiles& files,
                                       const LayoutLabels& layout_labels) {
  const auto get_stored_value = [&](std::string_view key) {
    const ConfigNode* value = options.inferred_options.find(key);
    return value != nullptr ? *value : ConfigNode();
  };
  const bool has_color_map = !color_map_.label_by_color.empty();
  InferredEncoding result{.colors = has_color_map ? ConfigNode() : get_stored_value(colors_key)};
  std::optional<MaskEncoding> encoding = parse_mask_encoding(options_.encoding);
  if (!encoding) encoding = layout_labels.encoding;
  if (const std::string name = get_stored_value(encoding_key).text; !encoding && !name.empty()) {
    encoding = parse_mask_encoding(name);
    result.palette = ReferencePalette::from_config(get_stored_value(palette_key));
  }
  if (encoding != MaskEncoding::colors) result.colors = {};
  if (!encoding || (options_.encoding == "colors" && !has_color_map && result.colors.items.empty())) {
    result = infer_mask_encoding(files, options_, color_map_, options.split == "train");
  } else {
    result.encoding = *encoding;
  }

  encoding_ = result.encoding;
  reference_palette_ = std::move(result.palette);
  if (options_.encoding == "auto")
    inferred_options_[encoding_key] = ConfigNode::make_scalar(get_mask_encoding_name(encoding_));
  if (!reference_palette_.get_colors().empty())
    inferred_options_[palette_key] = reference_palette_.to_config();
  if (!result.colors.items.empty()) {
    color_map_.label_by_color = parse_color_map(result.colors).label_by_color;
    inferred_options_[colors_key] = std::move(result.colors);
  }
  has_gray_color_map_ = color_map_.has_only_gray_colors();
}

void MaskLabelMapper::resolve_class_count(const ConfigNode& stored_options, const MaskFiles& files) {
  const auto count_labels = [this](ByteSpan file, LabelHistogram& histogram) {
    const RawMask mask = decode_mask(file);
    // Looking up each run's label and count would take longer than decoding.
    std::array<std::pair<int64_t, int64_t*>, 251> count_cache;
    count_cache.fill({-1, nullptr});
    for_each_run(mask.pixels, [&](const MaskRun& run) {
      auto& [value, pixel_count] = count_cache[run.value % count_cache.size()];
      if (std::exchange(value, run.value) != run.value) {
        const bool is_wide_void = mask.pixels.channel_count == 2 && run.value == wide_ignore_label;
        pixel_count = &histogram[is_wide_void ? ColorMap::ignored_label : map_to_label(mask, run)];
      }
      *pixel_count += run.length;
    });
  };
  int64_t class_count = 2;
  if (const ConfigNode* stored_count = stored_options.find(class_count_key)) {
    class_count = std::clamp<int64_t>(parse_integer(stored_count->text).value_or(0), 2, wide_ignore_label);
  } else if (!has_two_classes(encoding_)) {
    class_count = infer_class_count(files, count_labels);
  }
  options_.class_count = static_cast<int>(class_count);
  for (int label = 0; label < class_count; ++label) color_map_.class_names.push_back(std::to_string(label));
  inferred_options_[class_count_key] = ConfigNode::make_scalar(std::to_string(class_count));
}

std::vector<std::string> MaskLabelMapper::get_warnings() const {
  if (options_.encoding != "auto") return {};
  if (encoding_ == MaskEncoding::binary)
    return {"the masks contain only 0 and 255, so 255 is read as class 1"};
  if (encoding_ == MaskEncoding::threshold)
    return {"the masks are anti-aliased or JPEG, so gray levels from 128 are read as class 1"};
  if (encoding_ == MaskEncoding::alpha)
    return {"the masks have their foreground in the alpha channel, so opaque pixels are read as class 1"};
  const ConfigNode* colors = inferred_options_.find(colors_key);
  if (encoding_ != MaskEncoding::colors || colors == nullptr) return {};
  return {"the masks are read by color, with these class indices: " + to_inline_yaml(*colors)};
}

}  // namespace headrace
