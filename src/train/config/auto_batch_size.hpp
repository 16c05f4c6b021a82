#pragma once

#include "train/session.hpp"

namespace headrace {

/// Collective. Returns the value of `global_batch_size: auto`: the number of processes times a power of two.
/// On a GPU it runs trial steps of a separate model, to measure their memory.
int64_t choose_global_batch_size(const Recipe& recipe, const Datasets& data, const RankContext& rank);

}  // namespace headrace
