#include "data/sources/records/targets.hpp"

#include <cmath>

#include "core/error.hpp"
#include "core/text/line_reader.hpp"
#include "data/sources/common/class_labels.hpp"

namespace headrace::records {
namespace {

// Boxes may extend slightly beyond the image. Larger coordinates are probably in pixels.
constexpr double max_normalized_coordinate = 2;

int64_t to_class_id(double value, const Feature& feature, int64_t min_value) {
  if (value != std::floor(value) || value < static_cast<double>(min_value) || value >= max_class_count)
    fail_input("{} contains {}, but an integer from {} to {} is required", feature.key, value, min_value,
               max_class_count - 1);
  return static_cast<int64_t>(value);
}

}  // namespace

int64_t parse_label(const Features& record, const Schema& schema, int64_t first_label) {
  const Feature& feature = schema.require_feature(record, FeatureRole::label);
  const std::vector<double> values = feature.get_numbers();
  if (values.size() != 1)
    fail_input("{} contains {} labels, but one is required", feature.key, values.size());
  // Test sets mark unknown labels with -1.
  return values[0] == -1 ? -1 : to_class_id(values[0], feature, first_label) - first_label;
}

RecordBoxes parse_boxes(const Features& record, const Schema& schema) {
  const Feature* xmin_feature = schema.find_feature(record, FeatureRole::xmin);
  RecordBoxes result{
      std::vector<Box>(xmin_feature != nullptr ? xmin_feature->get_numbers().size() : 0, {.label = -1})};
  const auto check_value_count = [&](const Feature& feature, size_t count) {
    if (count != result.boxes.size())
      fail_input("{} contains {} values for {} boxes", feature.key, count, result.boxes.size());
  };
  const auto read_box_feature = [&](FeatureRole role, bool is_required, const auto& assign_value) {
    const Feature* feature = is_required && !result.boxes.empty() ? &schema.require_feature(record, role)
                                                                  : schema.find_feature(record, role);
    const std::vector<double> values = feature != nullptr ? feature->get_numbers() : std::vector<double>();
    if (feature == nullptr || (values.empty() && !is_required)) return;
    check_value_count(*feature, values.size());
    for (size_t i = 0; i < values.size(); ++i) assign_value(result.boxes[i], values[i], *feature);
  };
  for (const auto& entry : {std::pair{FeatureRole::xmin, &Box::left},
                            {FeatureRole::ymin, &Box::top},
                            {FeatureRole::xmax, &Box::right},
                            {FeatureRole::ymax, &Box::bottom}}) {
    read_box_feature(entry.first, true, [&](Box& box, double edge, const Feature& feature) {
      if (!(std::abs(edge) <= max_normalized_coordinate))
        fail_input("{} contains {}, but a normalized coordinate from 0 to 1 is required", feature.key, edge);
      box.*entry.second = static_cast<float>(edge);
    });
  }
  if (const Feature* name_feature = schema.find_feature(record, FeatureRole::box_name)) {
    for (const std::string_view name : name_feature->get_strings()) result.class_names.emplace_back(name);
    if (!result.class_names.empty()) check_value_count(*name_feature, result.class_names.size());
  }
  read_box_feature(
      FeatureRole::box_label, result.class_names.empty(),
      [](Box& box, double label, const Feature& feature) { box.label = to_class_id(label, feature, 0); });
  read_box_feature(FeatureRole::box_crowd, false, [](Box& box, double flag, const Feature& feature) {
    box.is_crowd = flag != 0;
    box.is_difficult = box.is_crowd && feature.key.ends_with("difficult");
  });
  return result;
}

std::string_view parse_text(const Features& record, const Schema& schema) {
  const Feature& feature = schema.require_feature(record, FeatureRole::text);
  std::string_view text = as_text(feature.get_bytes());
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  text = trim_text(text, " \t\r\n");
  if (!is_utf8(text) || text.find_first_of("\r\n") != std::string_view::npos)
    fail_input("{} is not one line of UTF-8", feature.key);
  return text;
}

}  // namespace headrace::records
