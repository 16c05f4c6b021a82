#include "tasks/metrics.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace headrace {
namespace {

MetricSpec infer_metric_spec(std::string_view logged_name) {
  const auto has_suffix = [&](const char* suffix) { return logged_name.ends_with(suffix); };
  constexpr std::array minimized_suffixes{"loss", "/cer", "/wer"};
  constexpr std::array fraction_suffixes{"top1", "top5", "miou",     "map50", "map",
                                         "cer",  "wer",  "accuracy", "f1"};
  const bool is_per_class = std::ranges::count(logged_name, '/') > 1;
  return {std::string(logged_name),
          std::ranges::any_of(minimized_suffixes, has_suffix) ? MetricDirection::minimize
                                                              : MetricDirection::maximize,
          is_per_class || std::ranges::any_of(fraction_suffixes, has_suffix) ? MetricUnit::fraction
                                                                             : MetricUnit::number};
}

}  // namespace

std::string get_unique_class_name(std::span<const std::string> class_names, int64_t label) {
  const std::string& name = class_names[label];
  return std::ranges::count(class_names, name) > 1 ? fmt::format("{} ({})", name, label) : name;
}

MetricSpec get_metric_spec(const MetricSpecs& specs, std::string_view logged_name) {
  const std::string_view name = logged_name.substr(logged_name.find('/') + 1);
  const auto spec = std::ranges::find(specs, name.substr(0, name.find('/')), &MetricSpec::name);
  return spec != specs.end() ? *spec : infer_metric_spec(logged_name);
}

std::vector<std::string> format_metric_warnings(const MetricSpecs& specs, const Metrics& epoch_metrics) {
  std::vector<std::string> messages;
  for (const MetricSpec& spec : specs) {
    const auto& warning = spec.low_value_warning;
    const auto metric = std::ranges::find(epoch_metrics, "train/" + spec.name, &Metrics::value_type::first);
    if (warning && metric != epoch_metrics.end() && metric->second < warning->threshold) {
      messages.push_back(fmt::format("{} ({} is {:.2g}); {}", warning->problem, metric->first, metric->second,
                                     warning->advice));
    }
  }
  return messages;
}

}  // namespace headrace
