#pragma once

#include <filesystem>
#include <map>

#include "serialization/state_dict.hpp"

namespace headrace {

/// Host tensors, keyed by name.
using StoredTensors = std::map<std::string, at::Tensor>;

struct WeightFile {
  /// Tensors in nested dictionaries have dotted names. For a checkpoint, it has only the model and its EMA.
  StoredTensors tensors;
  bool is_checkpoint = false;
};

/// Reads a safetensors file, or a `torch.save` file without executing any of its code. Throws InputError.
WeightFile read_weight_file(const std::filesystem::path& path);

}  // namespace headrace
