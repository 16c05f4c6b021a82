#pragma once

#include "core/config_node.hpp"

namespace headrace {

/// Returns the transforms of the first view, with their names. It does not validate them: errors are reported
/// when the transforms are constructed.
std::vector<std::pair<std::string, ConfigNode>> list_named_transforms(const ConfigNode& views);

/// Returns the evaluation view of a task that needs the uncropped image.
ConfigNode derive_full_image_view(const ConfigNode& training_views);

/// Returns the evaluation view of a task that needs uncropped images of one size.
ConfigNode derive_letterbox_view(const ConfigNode& training_views);

}  // namespace headrace
