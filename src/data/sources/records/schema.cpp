#include "data/sources/records/schema.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/text/strings.hpp"
#include "data/sources/common/directory_scan.hpp"

namespace headrace::records {
namespace {

using KeysByRole = std::array<std::string_view, role_names.size()>;

// The default keys, indexed by role. Semicolons separate alternatives, as in WebDataset.
constexpr KeysByRole default_tfrecord_keys{"image/encoded;image;image_raw",
                                           "image/class/label;label",
                                           "image/segmentation/class/encoded;segmentation_mask;mask",
                                           "image/text;text",
                                           "image/object/bbox/xmin",
                                           "image/object/bbox/ymin",
                                           "image/object/bbox/xmax",
                                           "image/object/bbox/ymax",
                                           "image/object/class/label",
                                           "image/object/class/text",
                                           "image/object/is_crowd;image/object/difficult"};
constexpr KeysByRole default_tar_keys{
    "jpg;jpeg;image.jpg;image.png;img.jpg;img.png;input.jpg;input.png;webp;png;bmp;tif;tiff;ppm;pgm",
    "cls;class;label;cls.txt", "seg.png;mask.png;segmentation.png;label.png;target.png;output.png",
    "txt;gt.txt"};

std::vector<std::string> parse_key_alternatives(std::string_view text, bool is_tar) {
  std::vector<std::string> keys;
  for (size_t start = 0; start < text.size(); start += keys.back().size() + 1)
    keys.emplace_back(text.substr(start, text.find(';', start) - start));
  for (std::string& key : keys) {
    if (!is_tar) continue;
    key.erase(0, key.starts_with('.') ? 1 : 0);
    key = to_lower_ascii(key);
  }
  return keys;
}

}  // namespace

Schema::Schema(const ShardFormat& shard_format, const std::set<std::string>& present_keys,
               const SourceOptions& options)
    : is_tar_(&shard_format == &webdataset_format), fields_(options.required_fields) {
  const auto is_specified = [&](FeatureRole role) {
    return options.records.keys.contains(std::string(role_names[static_cast<size_t>(role)]));
  };
  const auto is_present = [&](FeatureRole role) {
    return std::ranges::any_of(get_keys(role),
                               [&](const std::string& key) { return present_keys.contains(key); });
  };
  for (size_t role_index = 0; role_index < keys_.size(); ++role_index) {
    const auto key = options.records.keys.find(std::string(role_names[role_index]));
    keys_[role_index] = parse_key_alternatives(
        key != options.records.keys.end() ? key->second
                                          : (is_tar_ ? default_tar_keys : default_tfrecord_keys)[role_index],
        is_tar_);
  }

  // If no task requires a target, a key that the user specifies takes precedence over one that is only
  // present.
  const auto infer_fields = [&](const auto& has_role) {
    if (fields_.has_label || fields_.has_mask || fields_.has_boxes || fields_.has_text) return;
    fields_.has_mask = has_role(FeatureRole::mask);
    fields_.has_boxes = !fields_.has_mask && has_role(FeatureRole::xmin);
    fields_.has_label = !fields_.has_mask && !fields_.has_boxes && has_role(FeatureRole::label);
  };
  infer_fields(is_specified);
  if (!fields_.has_label && !fields_.has_mask && !fields_.has_boxes && is_specified(FeatureRole::text))
    fields_.has_text = true;
  infer_fields(is_present);
  if (is_tar_ && fields_.has_mask && !is_specified(FeatureRole::mask) && !is_present(FeatureRole::mask)) {
    // If a sample has another image, its "png" file is the mask.
    std::erase(keys_[static_cast<size_t>(FeatureRole::image)], "png");
    if (is_present(FeatureRole::image))
      keys_[static_cast<size_t>(FeatureRole::mask)].emplace_back("png");
    else
      keys_[static_cast<size_t>(FeatureRole::image)].emplace_back("png");
  }

  if (is_tar_ && fields_.has_boxes)
    fail_input("WebDataset tars have no layout for boxes; use TFRecords or label files");
  for (size_t role_index = 0; role_index < keys_.size(); ++role_index) {
    const auto role = static_cast<FeatureRole>(role_index);
    const bool is_required =
        role == FeatureRole::image || (role == FeatureRole::label && fields_.has_label) ||
        (role == FeatureRole::mask && fields_.has_mask) || (role == FeatureRole::text && fields_.has_text) ||
        (role >= FeatureRole::xmin && fields_.has_boxes && (role <= FeatureRole::ymax || is_specified(role)));
    if (is_required && !is_present(role)) throw_missing_feature(role, present_keys);
  }
}

const Feature* Schema::find_feature(const Features& record, FeatureRole role) const {
  for (const std::string& key : get_keys(role)) {
    const auto it = std::ranges::find(record, key, &Feature::key);
    if (it != record.end()) return &*it;
  }
  return nullptr;
}

const Feature& Schema::require_feature(const Features& record, FeatureRole role) const {
  if (const Feature* feature = find_feature(record, role)) return *feature;
  std::set<std::string> present_keys;
  for (const Feature& feature : record) present_keys.insert(feature.key);
  throw_missing_feature(role, present_keys);
}

void Schema::throw_missing_feature(FeatureRole role, const std::set<std::string>& present_keys) const {
  constexpr size_t max_listed_key_count = 60;
  std::vector<std::string_view> names(
      present_keys.begin(),
      std::next(present_keys.begin(), std::min(present_keys.size(), max_listed_key_count)));
  if (present_keys.size() > max_listed_key_count) names.emplace_back("...");
  const std::string_view name = role_names[static_cast<size_t>(role)];
  fail_input("it has no {} under the key {}, and its keys are [{}] (specify the correct one as keys.{}{})",
             name, get_keys(role).empty() ? "" : get_keys(role).front(), fmt::join(names, ", "), name,
             is_tar_ && present_keys.size() == 1
                 ? "; if a sample's files are not adjacent, the tar must be sorted by name, and a tar of "
                   "directories must be extracted"
                 : "");
}

}  // namespace headrace::records
