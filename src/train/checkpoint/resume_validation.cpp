#include "train/checkpoint/resume_validation.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/hash.hpp"
#include "data/sources/common/class_labels.hpp"
#include "train/checkpoint/hf_hub.hpp"
#include "train/checkpoint/stored_code.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;

bool has_same_weights(const std::string& requested_weights, const std::string& original_weights,
                      const TrainerState& state) {
  // The run has already loaded the file, so it may have been deleted, or be a checkpoint that has since been
  // updated.
  if (requested_weights == original_weights) return true;
  if (requested_weights.empty() || original_weights.empty()) return false;
  if (const auto repository = parse_hub_repository(requested_weights))
    return repository == parse_hub_repository(original_weights);
  const uint64_t original_hash =
      state.initial_weights_hash != 0 ? state.initial_weights_hash : hash_weights_file(original_weights);
  if (original_hash != 0) return hash_weights_file(requested_weights) == original_hash;
  // An older checkpoint has no hash, and its file has moved.
  return fs::path(requested_weights).filename() == fs::path(original_weights).filename();
}

std::string format_weights(const std::string& weights) { return weights.empty() ? "not set" : weights; }

}  // namespace

uint64_t hash_weights_file(const std::string& weights) {
  std::error_code error;
  if (!fs::exists(weights, error)) return 0;
  return Hasher().add(MappedFile(resolve_weights_path(weights)).bytes()).value();
}

bool validate_resume(const Checkpoint& checkpoint, const Recipe& recipe, const DatasetMetadata& metadata,
                     const fs::path& run_directory, Console& console) {
  // Parsing the stored recipe again fills in the defaults of options that later releases added.
  const Recipe original_recipe(checkpoint.recipe);
  const TrainerState& state = checkpoint.state;
  const bool has_steps_left =
      state.cursor.epoch < recipe.epoch_count && !state.monitor.should_stop_early(recipe.monitor);
  std::vector<std::string> conflicts;
  std::vector<std::string> warnings;
  for (const auto& [key, new_value, old_value, scope] :
       compare_recipes(recipe, original_recipe, ComparisonScope::same_model)) {
    const std::string conflict = fmt::format("{} is {}, but {} in the run", key, new_value, old_value);
    if (scope == OptionScope::run) {
      conflicts.push_back(conflict);
    } else if (has_steps_left) {
      warnings.push_back(
          fmt::format("{} changes from {} to {} after step {}", key, old_value, new_value, state.step));
    } else {
      conflicts.push_back(conflict + ", which has no steps left to train");
    }
  }
  if (recipe.epoch_count < original_recipe.epoch_count) {
    conflicts.push_back(fmt::format("epochs is {}, but {} in the run (stop_at_epoch ends a run sooner)",
                                    recipe.epoch_count, original_recipe.epoch_count));
  }
  if (!has_same_weights(recipe.engine.weights, original_recipe.engine.weights, state)) {
    conflicts.push_back(fmt::format("backbone.weights is {}, but {} in the run, and their contents differ",
                                    format_weights(recipe.engine.weights),
                                    format_weights(original_recipe.engine.weights)));
  }
  if (const std::string role = find_changed_code(recipe.resolved, run_directory / "checkpoints");
      !role.empty())
    conflicts.push_back(
        fmt::format("the {0}'s code, shapes or constants differ from those of checkpoints/{0}.pt", role));
  const std::string data_conflict = describe_data_difference(metadata, state.dataset_metadata, "in the run");
  if (!data_conflict.empty()) conflicts.push_back(data_conflict);
  if (!conflicts.empty()) {
    if (state.step == 0) return false;
    fail_input("{} cannot be resumed: {}; revert the change, or start a new run with a different --out",
               run_directory.string(), fmt::join(conflicts, "; "));
  }

  const int64_t changed_count = count_changed_files(metadata.train, state.dataset_metadata.train) +
                                count_changed_files(metadata.val, state.dataset_metadata.val);
  if (changed_count > 0)
    warnings.push_back(
        fmt::format("at least {} data file(s) have changed since the run began", changed_count));
  for (const std::string& warning : warnings) console.print_warning(warning);
  return true;
}

}  // namespace headrace
