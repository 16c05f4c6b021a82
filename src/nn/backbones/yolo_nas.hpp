#pragma once

#include "nn/backbones/backbone.hpp"

namespace headrace {

enum class YoloNasSize { small, medium, large };

/// Returns a factory for a YOLO-NAS backbone (Deci AI, 2023). Its parameter names are specific to headrace.
BackboneFactory make_yolo_nas_factory(Options& options, YoloNasSize size);

/// Returns the size of the neck and head that suit `backbone`: its own for YOLO-NAS, and otherwise the
/// smallest.
YoloNasSize get_yolo_nas_size(const Backbone& backbone);

}  // namespace headrace
