#include "train/report/html_report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "train/logging/console.hpp"
#include "train/logging/metric_utils.hpp"
#include "train/report/html_page.hpp"
#include "train/report/svg_chart.hpp"

namespace headrace {
namespace {

constexpr auto phase_labels =
    std::to_array<std::pair<const char*, const char*>>({{"time/data", "Waiting for data"},
                                                        {"time/compute", "Compute"},
                                                        {"time/communication", "Communication"},
                                                        {"time/evaluation", "Evaluation"},
                                                        {"time/saving", "Checkpoints"}});

std::string render_summary(const ReportData& report) {
  const RunStatus& status = report.status;
  const MetricUnit unit = get_metric_spec(report.metric_specs, status.metric_name).unit;
  std::string tiles;
  const auto add_tile = [&](const std::string& value, const std::string& label) {
    tiles += fmt::format("<div><b>{}</b>{}</div>", escape_html(value), escape_html(label));
  };
  add_tile(status.state, status.reason.empty() ? "state" : status.reason);
  add_tile(fmt::format("{} of {}", status.epoch, status.epoch_count),
           fmt::format("epochs, {} steps", status.step));
  add_tile(format_duration(status.elapsed_seconds), "duration");
  if (const auto initial_value = find_metric(report.initial_metrics, status.metric_name)) {
    add_tile(format_metric(unit, *initial_value), status.metric_name + " before training");
  }
  if (status.best_epoch > 0) {
    add_tile(format_metric(unit, status.best_value),
             fmt::format("best {}, at epoch {}", status.metric_name, status.best_epoch));
  }
  return fmt::format("<div class=\"tiles\">{}</div>\n", tiles);
}

std::string render_learning_curves(const ReportData& report) {
  std::vector<Metrics> epoch_metrics{report.initial_metrics};
  epoch_metrics.insert(epoch_metrics.end(), report.epoch_metrics.begin(), report.epoch_metrics.end());
  std::string charts;
  std::vector<std::string> names = collect_metric_names(epoch_metrics);
  std::ranges::stable_partition(
      names, [&](const auto& name) { return report.status.metric_name.ends_with("/" + name); });
  for (const std::string& name : names) {
    charts += render_chart(name, "epoch",
                           {make_curve(report.metric_specs, epoch_metrics, "epoch", "train/" + name),
                            make_curve(report.metric_specs, epoch_metrics, "epoch", "val/" + name)});
  }
  for (const std::string& name : collect_metric_names(report.step_metrics)) {
    charts += render_chart(name + " by step", "step",
                           {make_curve(report.metric_specs, report.step_metrics, "step", "train/" + name)});
  }
  return charts + render_chart("learning rate", "step",
                               {make_curve(report.metric_specs, report.step_metrics, "step", "lr")},
                               AxisOrigin::zero);
}

// Renders the latest per-class metrics as a table, since there are too many for charts.
std::string render_class_metrics(const ReportData& report) {
  std::string rows;
  for (auto line = report.epoch_metrics.rbegin(); line != report.epoch_metrics.rend() && rows.empty();
       ++line) {
    for (const auto& [name, value] : *line) {
      if (name.starts_with("val/") && !is_aggregate_metric(name))
        rows += fmt::format("<tr><th>{}<td>{}", escape_html(name),
                            format_metric(get_metric_spec(report.metric_specs, name).unit, value));
    }
  }
  return rows.empty() ? ""
                      : fmt::format(
                            "<details><summary>As logged in the last "
                            "evaluation</summary><table>{}</table></details>\n",
                            rows);
}

std::string render_time_table(const ReportData& report) {
  const auto sum_metric = [&](const char* name) {
    double total = 0;
    for (const Metrics& line : report.epoch_metrics) total += find_metric(line, name).value_or(0);
    return total;
  };
  const double total_seconds = std::max(sum_metric("seconds"), 1e-9);
  std::string rows;
  for (const auto& [name, label] : phase_labels) {
    rows += fmt::format(R"(<tr><th>{0}<td>{1}<td>{2:.1f}%<td><div style="width: {2:.1f}%"></div>)", label,
                        format_duration(sum_metric(name)), 100 * sum_metric(name) / total_seconds);
  }
  return fmt::format("<table class=\"time\">{}</table>\n", rows);
}

std::string render_performance_charts(const ReportData& report) {
  return render_chart("time", "epoch", {make_curve({}, report.epoch_metrics, "epoch", "seconds")},
                      AxisOrigin::zero) +
         render_chart("throughput", "epoch",
                      {make_curve({}, report.epoch_metrics, "epoch", "samples_per_second")},
                      AxisOrigin::zero) +
         render_chart("memory", "epoch", {make_curve({}, report.epoch_metrics, "epoch", "rss_mb")},
                      AxisOrigin::zero);
}

std::string render_environment_table(const ConfigNode& environment_info) {
  std::string rows;
  for (size_t i = 0; i < environment_info.keys.size(); ++i) {
    const ConfigNode& value = environment_info.items[i];
    rows +=
        fmt::format("<tr><th>{}<td>{}", escape_html(environment_info.keys[i]),
                    escape_html(value.kind == ConfigNode::Kind::scalar ? value.text : to_inline_yaml(value)));
  }
  return fmt::format("<table>{}</table>\n", rows);
}

std::string render_class_list(const std::vector<std::string>& class_names) {
  if (class_names.empty()) return "";
  std::string items;
  for (const std::string& name : class_names) items += fmt::format("<li>{}</li>", escape_html(name));
  return fmt::format(
      "<h2>Classes</h2>\n<details{}><summary>{} classes</summary><ol start=\"0\">{}</ol></details>\n",
      class_names.size() <= 100 ? " open" : "", class_names.size(), items);
}

}  // namespace

std::string render_report(const ReportData& report) {
  const std::string evaluation = render_evaluation(report.evaluation, report.class_names);
  return render_page(
      report.title,
      render_summary(report) + evaluation +
          render_section("Curves", render_columns(render_learning_curves(report))) +
          render_section("Per-class metrics", render_class_metrics(report)) +
          render_section("Time breakdown", render_time_table(report) + "<p></p>" +
                                               render_columns(render_performance_charts(report))) +
          render_section("Environment", render_environment_table(report.environment_info)) +
          render_class_list(report.class_names) +
          render_section("Recipe", "<pre>" + escape_html(to_yaml(report.recipe)) + "</pre>"));
}

}  // namespace headrace
