#pragma once

#include <array>
#include <string_view>

namespace headrace {

/// The kinds of target that the samples of a source have in addition to their image.
struct TargetFields {
  bool has_label = false;
  bool has_mask = false;
  bool has_boxes = false;
  bool has_text = false;
  /// One float for each of the source's class names: a multi-hot label, or the values of numeric columns.
  bool has_vector = false;
};

/// One kind of target: a member of `Targets`, with its flag in `TargetFields`.
struct TargetKind {
  std::string_view name;  ///< The value of the option `target` that selects it.
  bool TargetFields::* flag;
  bool is_spatial;  ///< Whether it must change with the image's geometry.
};

inline constexpr std::array target_kinds{
    TargetKind{"label", &TargetFields::has_label, false},
    TargetKind{"mask", &TargetFields::has_mask, true},
    TargetKind{"boxes", &TargetFields::has_boxes, true},
    TargetKind{"text", &TargetFields::has_text, false},
    TargetKind{"vector", &TargetFields::has_vector, false},
};

/// Returns fields with only the kind `name` set, or with none if no kind has that name.
constexpr TargetFields parse_target_kind(std::string_view name) {
  TargetFields fields;
  for (const TargetKind& kind : target_kinds) fields.*kind.flag = kind.name == name;
  return fields;
}

/// Returns whether `fields` has a kind of target that `excluded` does not have.
constexpr bool has_targets_other_than(TargetFields fields, TargetFields excluded) {
  for (const TargetKind& kind : target_kinds) {
    if (fields.*kind.flag && !(excluded.*kind.flag)) return true;
  }
  return false;
}

constexpr bool has_spatial_targets(TargetFields fields) {
  for (const TargetKind& kind : target_kinds) {
    if (fields.*kind.flag && kind.is_spatial) return true;
  }
  return false;
}

}  // namespace headrace
