#pragma once

#include <string>

#include "train/config/data_config.hpp"

namespace headrace {

/// Returns the numbers in `values` unchanged if they apply to `channel_count` channels, and otherwise their
/// average. Throws InputError.
ConfigNode adapt_channel_values(const ConfigNode& values, int channel_count);

/// Writes the views of `data_config` into `recipe`, from which it was parsed, and adapts them to images with
/// `channel_count` channels: per-channel values are averaged, and color operations that need RGB are removed.
/// Whatever the user set is left unchanged. Returns a message that lists the changes, or an empty string.
std::string adapt_views_to_channels(ConfigNode& recipe, const DataConfig& data_config, int channel_count);

}  // namespace headrace
