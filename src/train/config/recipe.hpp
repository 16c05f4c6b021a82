#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "train/checkpoint/checkpoint.hpp"
#include "train/config/data_config.hpp"
#include "train/config/engine_config.hpp"
#include "train/metric_monitor.hpp"

namespace headrace {

/// A complete, validated recipe. Parsing it is fast and opens no data.
struct Recipe {
  /// Throws InputError.
  explicit Recipe(const ConfigNode& node);
  explicit Recipe(Options options);

  /// Replaces `global_batch_size: auto`, here and in `resolved`.
  void set_global_batch_size(int64_t batch_size);
  /// Raises `epochs` to satisfy `min_steps` for a training set of `sample_count` samples, here and in
  /// `resolved`.
  void apply_min_steps(int64_t sample_count);

  EngineConfig engine;
  DataConfig data;
  int64_t epoch_count;
  int64_t min_step_count;
  int64_t global_batch_size;
  bool is_batch_size_auto = false;  ///< If set, `global_batch_size` holds its default.
  int64_t seed;
  int thread_count;  ///< 0 divides the cores among the local ranks.
  int64_t eval_every;
  int64_t log_every;
  MonitorOptions monitor;
  CheckpointConfig checkpoint;
  std::optional<int64_t> stop_at_epoch;
  std::optional<int64_t> max_steps;
  std::optional<double> max_minutes;
  std::chrono::seconds timeout;
  std::string wandb_options_json;  ///< The options under `wandb`, or an empty string if none is set.
  /// Every option, with defaults filled in and paths made absolute. Parsing it yields the same recipe.
  ConfigNode resolved;
  Options declared_options;  ///< Provides the traits of each option.
};

/// Selects the options that must match between two recipes.
enum class ComparisonScope {
  same_model,  ///< Options that affect the weights, except `epochs`; checked on resume.
  same_job,    ///< All options except the per-process ones; checked between the ranks of a job.
};

struct ConfigDifference {
  std::string key;
  std::string first_value;
  std::string second_value;
  OptionScope scope = OptionScope::run;
};
std::vector<ConfigDifference> compare_recipes(const Recipe& first, const Recipe& second,
                                              ComparisonScope comparison_scope);

}  // namespace headrace
