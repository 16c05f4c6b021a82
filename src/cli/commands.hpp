#pragma once

#include <optional>
#include <string>
#include <vector>

#include "train/logging/console.hpp"

namespace headrace {

// Each CLI command has one function, which returns the exit status or throws.

struct CommonArguments {
  std::vector<std::string> overrides;
  std::optional<int> process_count;
  ConsoleStyle style = ConsoleStyle::lines;
  bool print_json = false;
  bool trust_code = false;
};

struct TrainArguments {
  std::string recipe;
  std::string output_directory;
  bool resume = false;
  int event_socket = -1;
};
int run_train_command(const TrainArguments& arguments, const CommonArguments& common_arguments);

/// Selects the trained model that a command uses.
struct ModelArguments {
  std::string run_directory;
  std::string checkpoint;  ///< The `selector` of `open_checkpoint`.
};

struct EvalArguments : ModelArguments {
  std::string split = "val";
};
int run_eval_command(const EvalArguments& arguments, const CommonArguments& common_arguments);

struct PredictArguments : ModelArguments {
  std::vector<std::string> paths;
  std::string output_path;
  std::string split = "train";
  bool draw = false;
  std::optional<double> min_score;
  int top_k = 1;
};
int run_predict_command(const PredictArguments& arguments, CommonArguments common_arguments);

struct ExportArguments : ModelArguments {
  std::string output_path;
  std::string weight_naming = "timm";
  bool is_end_to_end = false;
};
int run_export_command(const ExportArguments& arguments, CommonArguments common_arguments);

/// Validates a recipe's datasets. Returns 2 if they have errors.
int run_check_command(const std::string& recipe, const CommonArguments& common_arguments);

struct PreviewArguments {
  std::string recipe;
  std::string output_path;
  std::string split = "train";
  int sample_count = 12;
  int64_t epoch = 1;
};
int run_preview_command(const PreviewArguments& arguments, const CommonArguments& common_arguments);

struct BenchArguments {
  std::string recipe;
  std::vector<std::string> stages{"loader", "model", "step"};
  double stage_seconds = 5;
};
int run_bench_command(const BenchArguments& arguments, const CommonArguments& common_arguments);

struct PackArguments {
  std::string source;
  std::string output_path;
  std::vector<std::string> source_options;  ///< Each is "key=value".
  std::string format = "auto";
  int max_side = 0;
  int thread_count = 0;
  bool force = false;
};
int run_pack_command(const PackArguments& arguments, ConsoleStyle style);

/// Lists the built-in recipes, or prints the recipe `name` if that is not empty.
int run_recipes_command(const std::string& name);
/// Prints all recipe keys with their defaults and help.
int print_recipe_options();

/// Lists the cache directory's entries, after it removes those that are not in use if `should_clear` is true.
int run_cache_command(bool should_clear, bool print_json);

int run_runs_command(const std::string& directory, bool print_json);
/// Writes a page that compares the runs in `directories`.
int run_compare_command(const std::vector<std::string>& directories, const std::string& output_path);

}  // namespace headrace
