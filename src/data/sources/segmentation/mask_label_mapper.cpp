#include "data/sources/segmentation/mask_label_mapper.hpp"

#include "core/error.hpp"
#include "core/hash.hpp"
#include "data/sources/segmentation/cityscapes.hpp"
#include "data/sources/segmentation/mask_color.hpp"
#include "data/sources/segmentation/mask_threshold.hpp"
#include "image/annotation.hpp"

namespace headrace {
namespace {

constexpr int64_t max_label = wide_ignore_label - 1;

struct DecoderState {
  MaskDecoder mask_decoder;
  Decoder image_decoder;
  Buffer level_buffer;
  Buffer threshold_buffer;
  Buffer oriented_buffer;
};

DecoderState& get_thread_decoder_state() {
  thread_local DecoderState decoder_state;
  return decoder_state;
}

// Writes the label of each run to `buffer`, starting at byte `offset`. A negative label marks ignored pixels.
// It uses 1 byte per label if all labels fit, and otherwise 2.
template <class LabelFunction>
ImageView write_labels(const ImageView& values, Buffer& buffer, size_t offset,
                       const LabelFunction& compute_label) {
  const Size size = values.region.size();
  uint8_t* output = buffer.reserve(offset + size.get_area()) + offset;
  bool fits_in_byte = true;
  // Rows mostly repeat a few values, so their labels are cached.
  std::array<std::pair<int64_t, int64_t>, 64> label_cache;
  label_cache.fill({-1, 0});
  const auto get_cached_label = [&](const MaskRun& run) {
    auto& [value, label] = label_cache[run.value * 0x9e3779b1U >> 26];
    if (value != run.value) label = compute_label(run);
    value = run.value;
    return label;
  };
  for_each_run(values, [&](const MaskRun& run) {
    const int64_t label = get_cached_label(run);
    fits_in_byte = fits_in_byte && label < ignore_label;
    std::memset(output + int64_t{run.y} * size.width + run.x, static_cast<uint8_t>(label), run.length);
  });
  if (fits_in_byte) return {output, size.width, 1, values.region};

  output = buffer.reserve(offset + 2 * size.get_area()) + offset;
  for_each_run(values, [&](const MaskRun& run) {
    std::fill_n(reinterpret_cast<uint16_t*>(output) + int64_t{run.y} * size.width + run.x, run.length,
                static_cast<uint16_t>(get_cached_label(run)));
  });
  return {output, ptrdiff_t{2} * size.width, 2, values.region};
}

bool is_constant(const ImageView& pixels) {
  const size_t row_bytes = pixels.get_row_bytes();
  for (int y = 1; y < pixels.region.height; ++y) {
    if (std::memcmp(pixels.at(0, y), pixels.data, row_bytes) != 0) return false;
  }
  return std::memcmp(pixels.at(1, 0), pixels.data, row_bytes - pixels.channel_count) == 0;
}

ImageView apply_orientation(const ImageView& pixels, Orientation orientation, Buffer& buffer) {
  if (orientation.is_identity()) return pixels;
  const Size stored_size = pixels.region.size();
  return orientation.copy_oriented(pixels, Rect::from_size(orientation.transform_size(stored_size)),
                                   stored_size, buffer);
}

// Annotation tools display the EXIF-oriented image, so a mask without an orientation tag is assumed to be
// oriented too. Only its size can reveal that it was annotated on the stored pixel layout.
ImageView align_mask_with_image(const RawMask& mask, ByteSpan image, DecoderState& decoder_state) {
  Size image_size;
  try {
    image_size = decoder_state.image_decoder.open({.file = image, .channel_limit = 1});
  } catch (const InputError&) {
    return mask.pixels;  // Decoding the image later reports that it is corrupt.
  }
  const Size stored_size = mask.pixels.region.size();
  if (mask.orientation.transform_size(stored_size) == image_size)
    return apply_orientation(mask.pixels, mask.orientation, decoder_state.oriented_buffer);
  if (mask.orientation.is_identity() &&
      decoder_state.image_decoder.orientation().transform_size(stored_size) == image_size)
    return apply_orientation(mask.pixels, decoder_state.image_decoder.orientation(),
                             decoder_state.oriented_buffer);
  const Size oriented_size = mask.orientation.transform_size(stored_size);
  fail_input("the mask has {}x{} pixels and its image {}x{}; both must have the same size",
             oriented_size.width, oriented_size.height, image_size.width, image_size.height);
}

}  // namespace

int64_t MaskLabelMapper::get_ignore_index() const {
  return options_.ignore_index.value_or(get_default_ignore_index(options_.class_count));
}

uint64_t MaskLabelMapper::compute_fingerprint() const {
  Hasher hasher;
  for (const auto& [color, label] : color_map_.label_by_color) hasher.add(color).add(label);
  if (encoding_ == MaskEncoding::indices || encoding_ == MaskEncoding::colors) return hasher.add(0).value();
  return hasher.add(has_two_classes(encoding_) ? 1 : static_cast<int>(encoding_)).value();
}

// Returns the mask's values, after any threshold is applied.
RawMask MaskLabelMapper::decode_mask(ByteSpan file) const {
  DecoderState& state = get_thread_decoder_state();
  const RawMask mask = state.mask_decoder.decode(file);
  if (has_two_classes(encoding_) && encoding_ != MaskEncoding::alpha && options_.encoding == "auto" &&
      mask.alpha.data != nullptr && is_constant(mask.pixels) && !is_constant(mask.alpha)) {
    fail_input(
        "the mask varies only in its alpha channel, unlike the training masks (save all masks in the same "
        "format, "
        "or set mask_encoding to {} to drop alpha)",
        get_mask_encoding_name(encoding_));
  }
  if (encoding_ != MaskEncoding::threshold && encoding_ != MaskEncoding::alpha) {
    if (!mask.is_lossy) return mask;
    fail_input(
        "the mask is a JPEG or a lossy WebP, whose compression changes labels (save the original as a PNG, "
        "or set "
        "mask_encoding to threshold if it has two classes, black and white)");
  }
  if (encoding_ == MaskEncoding::alpha && mask.alpha.data == nullptr)
    fail_input(
        "the mask has no alpha channel, but mask_encoding is alpha (save all masks in the same format)");
  const ImageView levels =
      encoding_ == MaskEncoding::alpha ? mask.alpha : convert_to_gray_levels(mask, state.level_buffer);
  if (options_.encoding == "auto") check_no_intermediate_area(levels, mask.is_lossy);
  return {.pixels = apply_threshold(levels, state.threshold_buffer), .orientation = mask.orientation};
}

int64_t MaskLabelMapper::validate_label(int64_t label, const MaskRun& run) const {
  if (label == get_ignore_index() || label == ColorMap::ignored_label) return ColorMap::ignored_label;
  const int64_t last_label = options_.class_count > 0 ? options_.class_count - 1 : max_label;
  if (label <= last_label) return label;
  const bool may_be_gray_level = label <= 255 && label > 2 * last_label + 16;
  fail_input(
      "the mask has the label {} at ({}, {}), which is neither a class from 0 to {} nor the ignore index "
      "{} (set {}ignore_index to {} if it marks unlabeled pixels{})",
      label, run.x, run.y, last_label, get_ignore_index(),
      options_.class_count > 0 ? "more classes, or " : "", label,
      may_be_gray_level ? "; for gray levels, set `colors`, or mask_encoding to threshold" : "");
}

// Color maps rarely list the void color, so an unlisted color is ignored if `may_be_void` is set.
int64_t MaskLabelMapper::map_color(uint32_t color, bool may_be_void, const MaskRun& run) const {
  const auto entry = color_map_.label_by_color.find(color);
  if (entry != color_map_.label_by_color.end()) return validate_label(entry->second, run);
  if (may_be_void) return ColorMap::ignored_label;
  if (color_map_.label_by_color.empty()) {
    fail_input(
        "the mask is RGB, with {} at ({}, {}), and so needs a color map (set `colors` to each class's [red, "
        "green, blue], "
        "or mask_encoding to colors to number them from dark to bright)",
        format_color(color), run.x, run.y);
  }
  fail_input("the mask has the color {} at ({}, {}), which the color map lacks ({})", format_color(color),
             run.x, run.y,
             inferred_options_.find("colors") != nullptr
                 ? "the map was inferred from other masks; set `colors` to each class's color"
                 : "add it, under the name `ignore` if it marks unlabeled pixels");
}

int64_t MaskLabelMapper::map_value(uint32_t value, const MaskRun& run) const {
  if (value == 0 && encoding_ == MaskEncoding::one_based) return ColorMap::ignored_label;
  if (value != 0 && has_two_classes(encoding_)) {
    if (value == 255 || value == wide_ignore_label) return validate_label(1, run);
    fail_input(
        "the mask has the value {} at ({}, {}), but mask_encoding is binary, which allows only 0 and 255 "
        "(set "
        "mask_encoding to threshold if masks are anti-aliased, or to indices if 255 marks unlabeled pixels)",
        value, run.x, run.y);
  }
  if (encoding_ == MaskEncoding::cityscapes && value != ignore_label) {
    if (value > cityscapes::max_label_id) {
      fail_input(
          "the mask has the value {} at ({}, {}), but Cityscapes' label ids end at {} (set mask_encoding to "
          "indices)",
          value, run.x, run.y, cityscapes::max_label_id);
    }
    const auto* match = std::ranges::find(cityscapes::label_ids, value);
    return match == cityscapes::label_ids.end() ? ColorMap::ignored_label
                                                : validate_label(match - cityscapes::label_ids.begin(), run);
  }
  const bool is_shifted = encoding_ == MaskEncoding::one_based && value != get_ignore_index();
  return validate_label(is_shifted ? value - 1 : value, run);
}

int64_t MaskLabelMapper::map_to_label(const RawMask& mask, const MaskRun& run) const {
  if (mask.has_nodata_value && run.value == wide_ignore_label) return ColorMap::ignored_label;
  const bool uses_color_map = !color_map_.label_by_color.empty() && options_.encoding != "indices";
  const bool may_be_void = run.value == get_ignore_index();
  if (mask.pixels.channel_count == 3) {
    const bool is_value =
        color_map_.is_gray_value_label || (!uses_color_map && encoding_ != MaskEncoding::colors);
    return is_value && is_gray_color(run.value) ? map_value(run.value & 255, run)
                                                : map_color(run.value, false, run);
  }
  if (has_palette_entry(mask.palette, run.value)) {
    const uint32_t color = get_palette_color(mask.palette, run.value);
    if (uses_color_map) return map_color(color, may_be_void, run);
    if (encoding_ == MaskEncoding::binary && run.value != 255 && is_gray_color(color))
      return map_value(color & 255, run);
    if (const auto conflict = reference_palette_.find_conflict(mask.palette, run.value)) {
      fail_input(
          "the mask's palette has {} at index {}, but the training masks have {} (set `colors` to each "
          "class's color, or "
          "mask_encoding to indices if the indices are the classes)",
          format_color(color), run.value, *conflict);
    }
    return map_value(run.value, run);
  }
  const bool uses_gray_map = uses_color_map && has_gray_color_map_ && mask.pixels.channel_count == 1;
  const bool is_white_bit =
      mask.is_bilevel && run.value == 1 &&
      (uses_gray_map ? color_map_.label_by_color.contains(white_color) : encoding_ == MaskEncoding::binary);
  const uint32_t value = is_white_bit ? 255 : run.value;
  return uses_gray_map ? map_color(make_gray_color(value), may_be_void && !has_two_classes(encoding_), run)
                       : map_value(value, run);
}

Sample MaskLabelMapper::make_sample(ByteSpan image, ByteSpan mask, Buffer& buffer) const {
  return make_sample(image, decode_mask(mask), buffer);
}

Sample MaskLabelMapper::make_sample(ByteSpan image, const RawMask& mask, Buffer& buffer) const {
  const size_t offset = image.size() + image.size() % 2;
  std::array<bool, 3> has_label{};  // Whether the mask has ignored pixels, class 0, and any other class.
  const ImageView labels = write_labels(align_mask_with_image(mask, image, get_thread_decoder_state()),
                                        buffer, offset, [&](const MaskRun& run) {
                                          const int64_t label = map_to_label(mask, run);
                                          has_label[std::clamp<int64_t>(label + 1, 0, 2)] = true;
                                          return label;
                                        });
  if (rejects_foreground_255_ && !mask.has_nodata_value && has_label == std::array{true, true, false})
    fail_input("the mask has only 0 and 255, but the training masks have 0 and 1 ({})", foreground_255_hint);
  uint8_t* image_copy = buffer.reserve(offset);
  std::ranges::copy(image, image_copy);
  return {.image = {.file = {image_copy, image.size()}}, .targets = {.mask = labels}};
}

ImageView MaskLabelMapper::remap_mask(const ImageView& mask, Buffer& buffer) const {
  return write_labels(mask, buffer, 0, [&](const MaskRun& run) {
    return run.value == get_ignore_value(mask.channel_count) ? int64_t{ColorMap::ignored_label}
                                                             : validate_label(run.value, run);
  });
}

}  // namespace headrace
