#pragma once

#include <string>

#include "train/engine/inference.hpp"
#include "train/logging/console.hpp"
#include "train/session.hpp"

namespace headrace {

/// Returns the session's model as the bytes of an ONNX file. The model cannot be trained afterward. Throws
/// InputError if ONNX cannot represent the model. With `thresholds`, the file includes preprocessing and
/// postprocessing.
std::string export_onnx(Session& session, Console& console, const std::optional<Thresholds>& thresholds);

}  // namespace headrace
