#include "data/sources/pack/mask_options.hpp"

#include <cstring>

#include "core/error.hpp"
#include "core/text/line_reader.hpp"
#include "data/sources/segmentation/class_count.hpp"
#include "data/sources/segmentation/mask_encoding.hpp"
#include "image/annotation.hpp"
#include "image/mask.hpp"

namespace headrace::pack {
namespace {

std::optional<MaskEncoding> find_encoding(const ConfigNode& inferred_options) {
  const ConfigNode* name = inferred_options.find("mask_encoding");
  return name != nullptr ? parse_mask_encoding(name->text) : std::nullopt;
}

bool has_only_background(const Source& pack) {
  Buffer buffer;
  bool has_foreground = false;
  for (int64_t index = 0; index < pack.size() && !has_foreground; ++index) {
    for_each_run(pack.read_sample(index, buffer).targets.mask,
                 [&](const MaskRun& run) { has_foreground |= run.value != 0; });
  }
  return !has_foreground;
}

void check_colors(const ConfigNode* stored_colors, const ConfigNode* expected_colors,
                  const std::string& path) {
  if (stored_colors == nullptr || expected_colors == nullptr ||
      std::ranges::includes(parse_color_map(*expected_colors).label_by_color,
                            parse_color_map(*stored_colors).label_by_color))
    return;
  fail_input(
      "{} was packed with colors={}, which gives other labels than the training set has; pack it again with "
      "'colors={}'",
      path, to_inline_yaml(*stored_colors), to_inline_yaml(*expected_colors));
}

}  // namespace

void check_mask_encoding(const Source& pack, const std::string& path, const SourceOptions& options) {
  const ConfigNode stored_options = pack.get_inferred_options();
  const ConfigNode* expected_colors = options.inferred_options.find("colors");
  check_colors(stored_options.find("colors"), expected_colors, path);
  // A pack stores only an encoding that was inferred.
  const std::optional<MaskEncoding> stored_encoding = find_encoding(stored_options);
  if (!stored_encoding) return;
  std::optional<MaskEncoding> expected_encoding = parse_mask_encoding(options.masks.encoding);
  if (!expected_encoding) expected_encoding = find_encoding(options.inferred_options);
  const bool has_many_classes = options.masks.class_count > 2 || options.class_names.size() > 2;
  if (!expected_encoding && options.split != "train" && has_many_classes && has_two_classes(*stored_encoding))
    expected_encoding = MaskEncoding::indices;
  if (!expected_encoding || expected_encoding == stored_encoding ||
      (has_two_classes(*expected_encoding) && has_two_classes(*stored_encoding)))
    return;
  const auto maps_zero_to_background = [](MaskEncoding encoding) {
    return encoding == MaskEncoding::indices || has_two_classes(encoding);
  };
  if (maps_zero_to_background(*expected_encoding) && maps_zero_to_background(*stored_encoding) &&
      has_only_background(pack))
    return;
  fail_input(
      "{0} was packed with mask_encoding={1}, which gives other labels than the training set's {2}; pack it "
      "again with mask_encoding={2}{3}",
      path, get_mask_encoding_name(*stored_encoding), get_mask_encoding_name(*expected_encoding),
      expected_colors != nullptr ? fmt::format(" 'colors={}'", to_inline_yaml(*expected_colors)) : "");
}

int infer_mask_class_count(const Source& pack, const std::string& path, const SourceOptions& options) {
  if (const ConfigNode* stored_count = options.inferred_options.find(class_count_key))
    return static_cast<int>(
        std::clamp<int64_t>(parse_integer(stored_count->text).value_or(0), 2, wide_ignore_label));
  const std::optional<MaskEncoding> encoding = find_encoding(pack.get_inferred_options());
  if (encoding && has_two_classes(*encoding)) return 2;
  // The masks are not encoded files, so `read_mask` passes only the sample index to `count_labels`.
  const auto read_mask = [](int64_t index, Buffer& buffer) {
    return ByteSpan(static_cast<uint8_t*>(std::memcpy(buffer.reserve(sizeof index), &index, sizeof index)),
                    sizeof index);
  };
  const auto count_labels = [&](ByteSpan index_bytes, LabelHistogram& histogram) {
    int64_t index = 0;
    std::memcpy(&index, index_bytes.data(), sizeof index);
    Buffer buffer;
    const ImageView mask = pack.read_sample(index, buffer).targets.mask;
    for_each_run(mask, [&](const MaskRun& run) {
      const bool is_ignored = run.value == get_ignore_value(mask.channel_count);
      histogram[is_ignored ? int64_t{ColorMap::ignored_label} : run.value] += run.length;
    });
  };
  return infer_class_count(
      {path, pack.size(), read_mask, [&](int64_t index) { return pack.get_sample_name(index); }},
      count_labels);
}

}  // namespace headrace::pack
