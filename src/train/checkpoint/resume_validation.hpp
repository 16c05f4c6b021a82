#pragma once

#include <filesystem>

#include "train/checkpoint/checkpoint.hpp"
#include "train/config/recipe.hpp"
#include "train/logging/console.hpp"

namespace headrace {

/// Returns whether `recipe` and the datasets that `metadata` describes can resume the run that wrote
/// `checkpoint` in `run_directory`. If they cannot, it returns false for a run at step 0, and otherwise
/// throws InputError that names each difference. It warns about accepted differences that affect the weights.
/// Only rank 0 may call it.
bool validate_resume(const Checkpoint& checkpoint, const Recipe& recipe, const DatasetMetadata& metadata,
                     const std::filesystem::path& run_directory, Console& console);

/// Returns a hash of the file that a value of `backbone.weights` names, or 0 if it names no local file.
uint64_t hash_weights_file(const std::string& weights);

}  // namespace headrace
