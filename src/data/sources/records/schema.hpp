#pragma once

#include <array>
#include <set>

#include "data/sources/records/shard_format.hpp"
#include "data/sources/source.hpp"
#include "data/sources/source_options.hpp"

namespace headrace::records {

/// The purpose for which a feature is read. The names are the keys of the option `keys`.
enum class FeatureRole { image, label, mask, text, xmin, ymin, xmax, ymax, box_label, box_name, box_crowd };
constexpr auto role_names = std::to_array<std::string_view>(
    {"image", "label", "mask", "text", "xmin", "ymin", "xmax", "ymax", "box_label", "box_name", "box_crowd"});

/// Selects the features to read from a dataset's records. Its methods throw InputError without a file
/// location.
class Schema {
 public:
  /// `present_keys` contains the feature keys of the first few records.
  Schema(const ShardFormat& shard_format, const std::set<std::string>& present_keys,
         const SourceOptions& options);

  /// Returns the targets to read. At most one field is set.
  TargetFields fields() const { return fields_; }
  /// Returns the feature of `record` for `role`, or null if there is none.
  const Feature* find_feature(const Features& record, FeatureRole role) const;
  /// Returns the feature of `record` for `role`. Throws InputError if there is none.
  const Feature& require_feature(const Features& record, FeatureRole role) const;

 private:
  const std::vector<std::string>& get_keys(FeatureRole role) const {
    return keys_[static_cast<size_t>(role)];
  }
  [[noreturn]] void throw_missing_feature(FeatureRole role, const std::set<std::string>& present_keys) const;

  bool is_tar_;
  /// The candidate keys of each role. The first one that a record contains is used.
  std::array<std::vector<std::string>, role_names.size()> keys_;
  TargetFields fields_;
};

}  // namespace headrace::records
