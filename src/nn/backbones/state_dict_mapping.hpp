#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace headrace {

enum class WeightNaming { timm, torchvision, transformers };

/// Maps a backbone's native state_dict keys and shapes to those of another library, where they differ.
struct StateDictMapping {
  using PrefixMap = std::vector<std::pair<std::string, std::string>>;

  std::string classifier_name = "fc";  ///< The external name of the last linear layer.
  PrefixMap prefix_map;                ///< Pairs of a native key prefix and its external equivalent.
  /// Pairs of an external key suffix and the number of dimensions of such tensors. Trailing dimensions that
  /// are added or removed have size 1.
  std::vector<std::pair<std::string, size_t>> dimension_overrides;
  double norm_epsilon = 1e-5;  ///< The epsilon of the external model's batch norms.

  void add_nested_prefixes(const std::string& native_parent, const std::string& external_parent,
                           const PrefixMap& children) {
    for (const auto& [native_prefix, external_prefix] : children)
      prefix_map.emplace_back(native_parent + native_prefix, external_parent + external_prefix);
  }

  std::string get_external_name(const std::string& native_name) const {
    for (const auto& [native_prefix, external_prefix] : prefix_map) {
      if (native_name.starts_with(native_prefix))
        return external_prefix + native_name.substr(native_prefix.size());
    }
    return native_name;
  }

  std::vector<int64_t> get_external_shape(const std::string& external_name,
                                          std::vector<int64_t> shape) const {
    for (const auto& [suffix, dimension_count] : dimension_overrides) {
      if (external_name.ends_with(suffix)) shape.resize(dimension_count, 1);
    }
    return shape;
  }

  /// Returns the external tensor's values minus the native ones. Adding the difference of the batch norm
  /// epsilons to the running variance keeps the outputs equal.
  double get_value_offset(const std::string& name) const {
    return name.ends_with("running_var") ? StateDictMapping().norm_epsilon - norm_epsilon : 0;
  }
};

}  // namespace headrace
