#pragma once

#include <filesystem>

#include "serialization/torch_archive.hpp"
#include "tasks/task.hpp"

namespace headrace {

/// Loads pretrained weights into `task`. Returns a summary. `file`, which messages call `path`, is a state
/// dict of timm, torchvision or a custom module, or a checkpoint. `prefix` is the common prefix of the tensor
/// names, and is detected if it is not set. The classifier is loaded too if the file has one of the same
/// shape. Throws InputError, naming the mismatched backbone tensors, before any tensor is modified.
std::string load_pretrained_backbone(const Task& task, const WeightFile& file,
                                     const std::filesystem::path& path,
                                     const std::optional<std::string>& prefix);

}  // namespace headrace
