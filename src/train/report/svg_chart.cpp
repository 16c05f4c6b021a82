#include "train/report/svg_chart.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "train/logging/console.hpp"
#include "train/logging/metric_utils.hpp"
#include "train/report/html_page.hpp"

namespace headrace {
namespace {

constexpr size_t max_point_count = 500;
constexpr size_t max_marker_count = 40;

// An axis with round tick values that cover [low, high], mapped to the pixel range from `start` to `end`.
struct Axis {
  Axis(double low, double high, double min_step, double start, double end) : start(start), end(end) {
    const double span = high > low ? high - low : std::max(std::abs(high), 1e-3) / 10;
    const double power = std::pow(10, std::floor(std::log10(span / 5)));
    const double mantissa = span / 5 / power;
    step = std::max(min_step, power * (mantissa <= 1 ? 1 : mantissa <= 2 ? 2 : mantissa <= 5 ? 5 : 10));
    first_tick = std::floor(low / step) * step;
    interval_count = std::clamp(static_cast<int>(std::ceil((high - first_tick) / step - 1e-9)), 1, 10);
  }
  double get_tick(int index) const { return first_tick + index * step; }
  double to_pixel(double value) const {
    return start + (end - start) * (value - first_tick) / (interval_count * step);
  }

  double start;
  double end;
  double step;
  double first_tick;
  int interval_count;
};

// Averages groups of consecutive points, so that the page of a long run stays small.
std::vector<Curve::Point> downsample_points(const std::vector<Curve::Point>& points) {
  const size_t group_size = (points.size() + max_point_count - 1) / max_point_count;
  std::vector<Curve::Point> means;
  for (size_t begin = 0; begin < points.size(); begin += group_size) {
    const size_t end = std::min(points.size(), begin + group_size);
    double sum = 0;
    for (size_t i = begin; i < end; ++i) sum += points[i].y;
    means.push_back({points[end - 1].x, sum / static_cast<double>(end - begin)});
  }
  return means;
}

std::string draw_axes(const Axis& x, const Axis& y, std::string_view x_label, bool is_percentage) {
  std::string svg;
  for (int i = 0; i <= y.interval_count; ++i) {
    const double value = std::abs(y.get_tick(i)) < y.step / 2 ? 0 : y.get_tick(i);
    svg +=
        fmt::format(R"(<path class="grid" d="M{0} {1:.1f}H{2}"/><text x="{3}" y="{4:.1f}" text-anchor="end">)"
                    "{5:.6g}{6}</text>",
                    x.start, y.to_pixel(y.get_tick(i)), x.end, x.start - 6, y.to_pixel(y.get_tick(i)) + 4,
                    is_percentage ? 100 * value : value, is_percentage ? "%" : "");
  }
  const auto add_label = [&](double x_position, double y_offset, const std::string& text) {
    svg += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)", x_position,
                       y.start + y_offset, text);
  };
  for (int i = 0; i <= x.interval_count; ++i)
    add_label(
        x.to_pixel(x.get_tick(i)), 16,
        x.step < 1 ? fmt::format("{:.0f}%", 100 * x.get_tick(i)) : fmt::format("{:.0f}", x.get_tick(i)));
  add_label((x.start + x.end) / 2, 32, escape_html(x_label));
  return svg;
}

std::string draw_curve(const Curve& curve, size_t index, const Axis& x, const Axis& y) {
  std::string polyline;
  std::string markers;
  for (const auto [x_position, value] : curve.points) {
    polyline += fmt::format("{:.1f},{:.1f} ", x.to_pixel(x_position), y.to_pixel(value));
    if (curve.points.size() > max_marker_count || x.step < 1) continue;
    markers +=
        fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5"><title>{}: {}</title></circle>)",
                    x.to_pixel(x_position), y.to_pixel(value), x_position, format_metric(curve.unit, value));
  }
  return fmt::format(R"(<g class="c{}"><polyline points="{}"/>{}</g>)", index % page_color_count, polyline,
                     markers);
}

std::string render_legend_entry(size_t index, std::string_view text) {
  return fmt::format(R"(<span class="c{}">{}</span>)", index % page_color_count, escape_html(text));
}

std::string render_figure(std::string_view title, std::string_view x_label, std::string_view legend,
                          std::span<const Curve> curves, const Axis& x, const Axis& y) {
  std::string svg = draw_axes(x, y, x_label, curves.front().unit == MetricUnit::fraction);
  for (size_t i = 0; i < curves.size(); ++i) svg += draw_curve(curves[i], i, x, y);
  return fmt::format(R"(<figure><figcaption><b>{0}</b>{1}</figcaption>)"
                     R"(<svg viewBox="0 0 360 208" role="img" aria-label="{0}">{2}</svg></figure>)"
                     "\n",
                     escape_html(title), legend, svg);
}

}  // namespace

std::string render_chart(std::string_view title, std::string_view x_label, std::vector<Curve> curves,
                         AxisOrigin y_origin) {
  std::string legend;
  std::vector<Curve::Point> all_points;
  for (size_t i = 0; i < curves.size(); ++i) {
    Curve& curve = curves[i];
    std::erase_if(curve.points, [](Curve::Point point) { return !std::isfinite(point.y); });
    if (curve.points.empty()) continue;
    legend += render_legend_entry(i, curve.name + " " + format_metric(curve.unit, curve.points.back().y));
    curve.points = downsample_points(curve.points);
    all_points.insert(all_points.end(), curve.points.begin(), curve.points.end());
  }
  if (all_points.empty()) return "";

  const auto [min_point, max_point] = std::ranges::minmax(all_points, {}, &Curve::Point::y);
  const Axis x(0, std::ranges::max(all_points, {}, &Curve::Point::x).x, 1, 52, 340);
  const bool starts_at_zero = y_origin == AxisOrigin::zero || min_point.y == max_point.y;
  const Axis y(starts_at_zero ? std::min(0.0, min_point.y) : min_point.y, max_point.y, 0, 170, 10);
  return render_figure(title, x_label, legend, curves, x, y);
}

std::string render_unit_chart(std::string_view title, std::string_view x_label,
                              std::span<const Curve> curves) {
  std::string legend;
  for (size_t i = 0; i < curves.size(); ++i) legend += render_legend_entry(i, curves[i].name);
  return render_figure(title, x_label, legend, curves, Axis(0, 1, 0, 52, 340), Axis(0, 1, 0, 170, 10));
}

std::string render_scatter_plot(std::string_view title, std::span<const ScatterPoint> points,
                                std::span<const std::string> class_names) {
  const auto make_scale = [&](double Curve::Point::* coordinate, double length) {
    const auto get_coordinate = [=](const ScatterPoint& point) { return point.position.*coordinate; };
    const auto [low, high] = std::ranges::minmax(points | std::views::transform(get_coordinate));
    return [=](const ScatterPoint& point) {
      return (get_coordinate(point) - low) * length / std::max(high - low, 1e-12);
    };
  };
  const auto scale_x = make_scale(&Curve::Point::x, 700);
  const auto scale_y = make_scale(&Curve::Point::y, 460);
  std::string circles;
  for (const ScatterPoint& point : points) {
    circles +=
        fmt::format(R"(<circle class="c{}" cx="{:.1f}" cy="{:.1f}" r="3.5"><title>{}</title></circle>)",
                    point.label.value_or(0) % page_color_count, scale_x(point), scale_y(point),
                    escape_html(point.tooltip));
  }
  // With more classes, the colors repeat, and only the tooltips identify them.
  std::string legend;
  for (size_t label = 0; class_names.size() <= page_color_count && label < class_names.size(); ++label)
    legend += render_legend_entry(label, class_names[label]);
  return fmt::format(R"(<figure class="map"><figcaption><b>{0}</b>{1}</figcaption>)"
                     R"(<svg viewBox="-10 -10 720 480" role="img" aria-label="{0}">{2}</svg></figure>)",
                     escape_html(title), legend, circles);
}

Curve make_curve(const MetricSpecs& specs, const std::vector<Metrics>& lines, std::string_view x_name,
                 const std::string& name) {
  Curve curve{.name = name, .unit = get_metric_spec(specs, name).unit};
  for (const Metrics& line : lines) {
    const auto value = find_metric(line, name);
    if (value) curve.points.push_back({find_metric(line, x_name).value_or(0), *value});
  }
  return curve;
}

std::vector<std::string> collect_metric_names(const std::vector<Metrics>& lines) {
  std::vector<std::string> names;
  for (const Metrics& line : lines) {
    for (const auto& entry : line) {
      if (!is_aggregate_metric(entry.first)) continue;
      const std::string name = entry.first.substr(entry.first.find('/') + 1);
      if (std::ranges::count(names, name) == 0) names.push_back(name);
    }
  }
  return names;
}

}  // namespace headrace
