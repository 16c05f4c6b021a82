#include "train/report/run_comparison.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "core/error.hpp"
#include "core/file_io.hpp"
#include "train/logging/console.hpp"
#include "train/logging/metrics_logger.hpp"
#include "train/report/html_page.hpp"
#include "train/report/svg_chart.hpp"

namespace headrace {
namespace {

/// One node per run, which is null if the run lacks it.
using Nodes = std::vector<const ConfigNode*>;

ConfigNode read_run_recipe(const RunSummary& run) {
  try {
    ConfigNode recipe = parse_yaml(read_file(run.path / "recipe.yaml"), "");
    recipe.erase("about");
    return recipe;
  } catch (const InputError&) {
    return {};  // A run that failed early or is corrupt is listed without options.
  }
}

Nodes select_children(Nodes nodes, const std::function<const ConfigNode*(const ConfigNode&)>& select_child) {
  for (const ConfigNode*& node : nodes) node = node != nullptr ? select_child(*node) : nullptr;
  return nodes;
}

void collect_differences(const Nodes& nodes, const std::string& key, std::vector<DifferingOption>& options) {
  DifferingOption option{key};
  std::set<std::string> distinct_values;
  Nodes present_nodes;
  for (const ConfigNode* node : nodes) {
    option.values.push_back(node != nullptr ? to_inline_yaml(*node) : "");
    if (node == nullptr) continue;
    distinct_values.insert(option.values.back());
    present_nodes.push_back(node);
  }
  if (distinct_values.size() < 2) return;
  const ConfigNode& first = *present_nodes.front();
  const bool has_same_structure = std::ranges::all_of(present_nodes, [&](const ConfigNode* node) {
    // Unlike a resolved section, a transform has only the options that were set.
    const bool is_section = node->kind == ConfigNode::Kind::map && !key.ends_with(']');
    return node->kind == first.kind &&
           (is_section || (node->keys == first.keys && node->items.size() == first.items.size()));
  });
  const bool has_structured_items = !first.items.empty() && !first.items.front().items.empty();
  if (has_same_structure && first.kind == ConfigNode::Kind::list && has_structured_items) {
    for (size_t index = 0; index < first.items.size(); ++index) {
      collect_differences(select_children(nodes, [&](const ConfigNode& node) { return &node.items[index]; }),
                          fmt::format("{}[{}]", key, index), options);
    }
  } else if (has_same_structure && first.kind == ConfigNode::Kind::map) {
    std::vector<std::string> names;
    for (const ConfigNode* node : present_nodes)
      std::ranges::copy_if(node->keys, std::back_inserter(names),
                           [&](const std::string& name) { return std::ranges::count(names, name) == 0; });
    for (const std::string& name : names) {
      const size_t previous_count = options.size();
      collect_differences(select_children(nodes, [&](const ConfigNode& node) { return node.find(name); }),
                          key.empty() ? name : fmt::format("{}.{}", key, name), options);
      if (name == "name" && options.size() > previous_count) break;
    }
  } else {
    options.push_back(std::move(option));
  }
}

std::string render_run_table(const std::vector<RunSummary>& runs) {
  std::string table = "<tr><th>";
  for (size_t index = 0; index < runs.size(); ++index)
    table += fmt::format(R"(<td class="c{}"><b>{}</b>)", index % page_color_count,
                         escape_html(runs[index].path.string()));
  const auto add_row = [&](std::string_view name,
                           const std::function<std::string(const RunStatus&)>& format_value) {
    table += fmt::format("<tr><th>{}", name);
    for (const RunSummary& run : runs) table += "<td>" + escape_html(format_value(run.status));
  };
  add_row("state", [](const RunStatus& status) {
    return fmt::format("{}, {} of {} epochs", status.state, status.epoch, status.epoch_count);
  });
  add_row("duration", [](const RunStatus& status) { return format_duration(status.elapsed_seconds); });
  add_row("best", format_best_metric);
  for (const auto& [key, values] : find_differing_options(runs)) {
    table += "<tr><th>" + escape_html(key);
    for (const std::string& value : values) table += "<td>" + escape_html(value);
  }
  return fmt::format("<table>{}</table>", table);
}

std::string render_overlaid_curves(const std::vector<RunSummary>& runs) {
  std::vector<std::vector<Metrics>> logs;
  std::vector<Metrics> all_lines;
  for (const RunSummary& run : runs) {
    const std::filesystem::path path = run.path / "metrics.jsonl";
    logs.push_back(exists(path) ? read_metrics_log(path) : std::vector<Metrics>());
    all_lines.insert(all_lines.end(), logs.back().begin(), logs.back().end());
  }
  std::vector<std::string> names;
  for (const char* prefix : {"val/", "train/"}) {
    for (const std::string& name : collect_metric_names(all_lines)) names.push_back(prefix + name);
  }
  std::ranges::stable_partition(
      names, [&](const std::string& name) { return name == runs.front().status.metric_name; });
  names.emplace_back("samples_per_second");
  std::string charts;
  for (const std::string& name : names) {
    std::vector<Curve> curves;
    for (size_t index = 0; index < runs.size(); ++index) {
      curves.push_back(make_curve({}, logs[index], "epoch", name));
      curves.back().name = runs[index].path.string();
    }
    charts += render_chart(name, "epoch", std::move(curves));
  }
  return render_columns(charts);
}

}  // namespace

std::vector<DifferingOption> find_differing_options(const std::vector<RunSummary>& runs) {
  std::vector<ConfigNode> recipes(runs.size());
  Nodes nodes(runs.size());
  for (size_t index = 0; index < runs.size(); ++index) {
    recipes[index] = read_run_recipe(runs[index]);
    if (recipes[index].kind == ConfigNode::Kind::map) nodes[index] = &recipes[index];
  }
  std::vector<DifferingOption> options;
  collect_differences(nodes, "", options);
  return options;
}

std::string format_best_metric(const RunStatus& status) {
  if (status.best_epoch == 0) return "-";
  // run.json does not record the task, so the unit is inferred from the name.
  return fmt::format("{} {} at epoch {}", status.metric_name,
                     format_metric(get_metric_spec({}, status.metric_name).unit, status.best_value),
                     status.best_epoch);
}

std::string render_comparison(const std::vector<RunSummary>& runs) {
  return render_page("Comparison of runs",
                     render_section("Results and options that differ", render_run_table(runs)) +
                         render_section("Curves", render_overlaid_curves(runs)));
}

}  // namespace headrace
