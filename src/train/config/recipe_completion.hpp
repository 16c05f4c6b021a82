#pragma once

#include <string>
#include <vector>

#include "distributed/process_group.hpp"
#include "train/config/recipe.hpp"

namespace headrace {

struct CompletedRecipe {
  ConfigNode node;
  std::vector<std::string> messages;  ///< Messages that tell the user which values were chosen.
};

/// Collective. Completes the values of `user_recipe` that the user has not set: views that suit
/// `channel_count`, the preprocessing of `backbone.weights`, and a warm-up that fits in `epochs`. `recipe` is
/// the parsed form of `user_recipe`.
///
/// `recorded_recipe` is rank 0's recipe of the run that is resumed, or null. A resumed run keeps its recorded
/// values. `channel_count` is that of the model's input. Throws InputError.
CompletedRecipe complete_recipe(ConfigNode user_recipe, const Recipe& recipe,
                                const ConfigNode& recorded_recipe, const Source& training_set,
                                int channel_count, const ProcessGroup& group);

/// If `training_set` has its own transforms, replaces the views of `recipe` by placeholders, except for a
/// `data.val_views` that the user set in `config`. Returns whether it has.
bool replace_unused_views(ConfigNode& recipe, const DataConfig& config, const Source& training_set);

}  // namespace headrace
