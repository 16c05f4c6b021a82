#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/commands.hpp"
#include "cli/overwrite.hpp"
#include "core/error.hpp"
#include "core/file_io.hpp"
#include "core/json.hpp"
#include "train/checkpoint/state_serialization.hpp"
#include "train/report/run_comparison.hpp"

namespace headrace {
namespace {

std::string format_options(const std::vector<DifferingOption>& options, size_t run_index) {
  constexpr size_t max_option_count = 6;
  constexpr size_t max_value_length = 60;
  std::string text;
  size_t option_count = 0;
  for (const auto& [key, values] : options) {
    const std::string& value = values[run_index];
    if (!value.empty() && ++option_count <= max_option_count)
      text += fmt::format("{}={} ", key, value.size() <= max_value_length ? value : "...");
  }
  if (option_count > max_option_count)
    return fmt::format("{}and {} more", text, option_count - max_option_count);
  return text.substr(0, text.size() - 1);
}

}  // namespace

int run_runs_command(const std::string& directory, bool print_json) {
  const bool is_default_missing = directory.empty() && !std::filesystem::exists("runs");
  const auto summaries =
      is_default_missing ? std::vector<RunSummary>() : list_runs(directory.empty() ? "runs" : directory);
  const std::vector<DifferingOption> options = find_differing_options(summaries);
  if (print_json) {
    for (size_t index = 0; index < summaries.size(); ++index) {
      const auto& [path, status] = summaries[index];
      nlohmann::ordered_json summary{{"run", path.string()}};
      summary.update(nlohmann::ordered_json::parse(to_json(status)));
      for (const auto& [key, values] : options) {
        if (!values[index].empty()) summary["options"][key] = values[index];
      }
      fmt::print("{}\n", dump_json(summary));
    }
    return 0;
  }
  if (summaries.empty()) {
    fmt::print(stderr, "There are no runs in {}.\n", directory.empty() ? "runs" : directory);
    return 0;
  }

  size_t path_width = 3;
  size_t best_width = 4;
  for (const auto& [path, status] : summaries) {
    path_width = std::max(path_width, path.string().size());
    best_width = std::max(best_width, format_best_metric(status).size());
  }
  const auto print_row = [&](const std::array<std::string, 6>& cells) {
    fmt::print("{:<{}}  {:<8}  {:>9}  {:>8}  {:<{}}{}\n", cells[0], path_width, cells[1], cells[2], cells[3],
               cells[4], cells[5].empty() ? 0 : best_width + 2, cells[5]);
  };
  print_row({"run", "state", "epochs", "duration", "best", options.empty() ? "" : "options that differ"});
  for (size_t index = 0; index < summaries.size(); ++index) {
    const auto& [path, status] = summaries[index];
    print_row({path.string(), status.state, fmt::format("{}/{}", status.epoch, status.epoch_count),
               format_duration(status.elapsed_seconds), format_best_metric(status),
               format_options(options, index)});
  }
  return 0;
}

int run_compare_command(const std::vector<std::string>& directories, const std::string& output_path) {
  check_overwrite(output_path, "a comparison of runs", [](std::string_view text) {
    return text.find("<title>Comparison of runs</title>") != std::string_view::npos;
  });
  std::vector<RunSummary> runs;
  for (const std::string& directory : directories) {
    const std::vector<RunSummary> contained_runs = list_runs(directory);
    if (contained_runs.empty()) fail_input("{} contains no run; `headrace runs` lists the runs", directory);
    runs.insert(runs.end(), contained_runs.begin(), contained_runs.end());
  }
  write_file(output_path, render_comparison(runs));
  fmt::print(stderr, "wrote {}, with {} runs\n", output_path, runs.size());
  return 0;
}

}  // namespace headrace
