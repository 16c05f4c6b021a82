#pragma once

#include <optional>

#include "core/config_node.hpp"

namespace headrace {

class Source;

/// Returns the longest output side of `views`, which is one list of transforms or a list of such lists. For
/// text lines, it is the height. Returns nullopt if no transform sets a size.
std::optional<int> find_output_size(const ConfigNode& views);

/// Returns `pretrained_size`, or less if that would enlarge the typical image of `training_set` many times.
int limit_upscaling(int pretrained_size, const Source& training_set);

/// Multiplies the sizes in the transforms of `views` by `factor`.
void scale_views(ConfigNode& views, double factor);

}  // namespace headrace
