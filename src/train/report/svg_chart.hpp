#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tasks/metrics.hpp"

namespace headrace {

struct Curve {
  struct Point {
    double x;
    double y;
  };
  std::string name;
  MetricUnit unit = MetricUnit::number;  ///< The same for all curves of a chart.
  std::vector<Point> points;             ///< Sorted by x.
};

/// Selects the value at which the y axis starts.
enum class AxisOrigin { data_minimum, zero };

/// Returns an HTML figure with the curves as inline SVG, or an empty string if there are no points. The x
/// values are integers. It needs the styles of `render_page`.
std::string render_chart(std::string_view title, std::string_view x_label, std::vector<Curve> curves,
                         AxisOrigin y_origin = AxisOrigin::data_minimum);

/// Works like `render_chart`, for curves whose x and y values are fractions from 0 to 1.
std::string render_unit_chart(std::string_view title, std::string_view x_label,
                              std::span<const Curve> curves);

struct ScatterPoint {
  Curve::Point position;
  std::optional<int64_t> label;
  std::string tooltip;
};

/// Returns an HTML figure of `points`, without axes, colored by label. `points` must not be empty.
std::string render_scatter_plot(std::string_view title, std::span<const ScatterPoint> points,
                                std::span<const std::string> class_names);

/// Returns the metric `name` of a log's `lines` against their `x_name`.
Curve make_curve(const MetricSpecs& specs, const std::vector<Metrics>& lines, std::string_view x_name,
                 const std::string& name);
/// Returns the names of the aggregate losses and metrics, without "train/" and "val/".
std::vector<std::string> collect_metric_names(const std::vector<Metrics>& lines);

}  // namespace headrace
