#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "data/loader/loader.hpp"
#include "data/sources/registry.hpp"
#include "train/config/engine_config.hpp"

namespace headrace {

/// The parsed `data` section of a recipe.
struct DataConfig {
  /// Throws InputError.
  DataConfig(Options section, const EngineConfig& engine_config);
  /// Writes the absolute paths and the effective views into `section`, which is the resolved `data` section.
  void write_resolved_values(ConfigNode& section) const;

  /// Returns the absolute path that the option `key`, such as "train" or "annotations", holds, if it is set.
  std::optional<std::filesystem::path> get_path(std::string_view key) const;

  /// Returns the file or the factory that creates the dataset of `split`, unless that is an ordinary path.
  std::optional<CodeReference> get_code(std::string_view split) const;

  Options options;
  SourceOptions source_options;
  std::optional<int64_t> limit;
  std::optional<int64_t> val_limit;
  double val_fraction = 0;
  bool balances_classes = false;
  bool checks_learnability = true;
  InputSpec input_spec;   ///< The task's.
  double view_scale = 1;  ///< The factor by which `image_size` has scaled the sizes of the views.
  ConfigNode views;
  ConfigNode val_views;
  std::optional<int64_t> val_batch_size;
  /// The thread count, cache sizes, policy for corrupt images and decoding options.
  LoaderOptions loader_options;
};

}  // namespace headrace
