#pragma once

#include "image/pixels.hpp"
#include "tasks/task.hpp"

namespace headrace {

struct TraceInputSpec {
  int channel_count;
  bool has_widths;  ///< Whether the images are text lines, with their widths as a second input.
};

/// Traces `Task::outputs` and returns the bytes of a TorchScript file. The batch axis is dynamic, and so is
/// each spatial axis in which the four `sizes` differ. The module also has the attributes `input_names`,
/// `output_names` and, for two input shapes, `inputs` and `outputs`; the second shape was not traced.
///
/// `task` must be on the CPU and in evaluation mode. It is left in float32 and cannot be trained afterward.
/// Throws InputError if it does not run the same operators for all `sizes`.
std::string trace_outputs(Task& task, const TraceInputSpec& input_spec, const std::vector<Size>& sizes);

}  // namespace headrace
