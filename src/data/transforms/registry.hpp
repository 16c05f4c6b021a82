#pragma once

#include <string>
#include <vector>

#include "core/options.hpp"
#include "data/transforms/transform_list.hpp"

namespace headrace {

/// Builds the transforms of one view from a list such as [{name: RandomResizedCrop, size: 224},
/// RandomHorizontalFlip]. A null `list` is empty. `key_path` names the list in error messages. Throws
/// InputError.
TransformList make_view(const ConfigNode& list, const std::string& key_path);

/// Builds several views from a list of transform lists, or a single view from one transform list.
std::vector<TransformList> make_views(const ConfigNode& lists, const std::string& key_path);

/// The name, help text and options of one registered transform.
struct TransformSchema {
  std::string name;
  std::string help;
  std::vector<OptionSchema> option_schemas;  ///< In the order of torchvision's positional arguments.
};
std::vector<TransformSchema> get_transform_schemas();

}  // namespace headrace
