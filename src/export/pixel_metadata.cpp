#include "export/pixel_metadata.hpp"

#include "data/sources/pixel_format.hpp"
#include "train/logging/metrics_json.hpp"
#include "train/python_data.hpp"

namespace headrace {

nlohmann::ordered_json describe_pixel_format(const DataConfig& config, const DatasetMetadata& metadata) {
  const ValueRanges ranges =
      get_configured_ranges({.inferred_options = parse_yaml(metadata.inferred_options, ""),
                             .pixels = config.source_options.pixels});
  nlohmann::ordered_json description{{"channels", metadata.channel_count}};
  for (const SampleType type : sample_types) {
    const IntensityRange range = ranges.get_range(type);
    description["value_range"][std::string(get_sample_type_name(type))] = {make_json_number(range.low),
                                                                           make_json_number(range.high)};
  }
  return description;
}

ConfigNode describe_evaluation_view(const DataConfig& config) {
  ConfigNode view = config.val_views;
  for (ConfigNode* transform : list_transform_code(view))
    *transform = parse_yaml("{name: PythonFunction}", "");
  return view;
}

}  // namespace headrace
