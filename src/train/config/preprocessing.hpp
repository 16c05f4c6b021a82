#pragma once

// The input preprocessing that pretrained weights expect. It is a map with any of timm's keys `mean`, `std`,
// `interpolation`, `crop_pct` and `crop_mode`, `image_size`, `value_range` if that is not the default,
// and `resize`, with the options of the Resize that a transformers processor applies. It is null where
// the weights record none.

#include <string>

#include "core/config_node.hpp"
#include "data/transforms/evaluation_view.hpp"

namespace headrace {

/// Reads the preprocessing of `backbone.weights` from a checkpoint's recipe, an export's metadata or the
/// configuration files of timm or transformers. It may download the weights. Throws InputError or Error.
ConfigNode read_preprocessing(const std::string& weights);

/// Returns the `mean` and `std` that `val_view` applies. `training_views` may be null; they supply the
/// normalization if an older release omitted it from `val_view`.
ConfigNode extract_normalization(ConfigNode val_view, ConfigNode training_views);

/// Writes `preprocessing` into `views` and `val_views`, wherever the user has not set the value. Appends
/// Normalize to a view that lacks it. `val_views` may be null. `channel_count` is that of the model's input.
void apply_preprocessing(const ConfigNode& preprocessing, int channel_count, ConfigNode& views,
                         ConfigNode& val_views);

/// Applies to `views` the changes that `apply_preprocessing` made in the run that recorded `recorded_views`.
void restore_preprocessing(const ConfigNode& recorded_views, ConfigNode& views);

/// Returns the center crop that `preprocessing` specifies.
EvaluationFraming get_framing(const ConfigNode& preprocessing);

}  // namespace headrace
