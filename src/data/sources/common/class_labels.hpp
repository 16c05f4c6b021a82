#pragma once

#include <filesystem>

#include "core/hash.hpp"
#include "data/sources/source.hpp"

namespace headrace {

/// The exclusive upper bound of a class label.
constexpr int64_t max_class_count = 10'000'000;

/// Returns the class names "0", "1" and so on, up to the maximum label. Negative labels mean "unlabeled" and
/// have no name.
std::vector<std::string> make_numeric_class_names(std::span<const int64_t> labels);

/// Returns `name` without accidental differences: letter case, Unicode normalization form, and leading or
/// trailing periods.
std::string normalize_class_name(const std::string& name);

/// A source whose labels, if it has any, are stored in a table in memory.
class LabeledSource : public Source {
 public:
  /// If `class_names` is empty, the classes get numeric names.
  LabeledSource(std::vector<int64_t> labels, std::vector<std::string> class_names, int64_t sample_count);

  int64_t size() const override { return sample_count_; }
  TargetFields get_target_fields() const override { return {.has_label = !labels_.empty()}; }
  const std::vector<std::string>& get_class_names() const override { return class_names_; }
  int64_t get_label(int64_t index) const override { return labels_.empty() ? 0 : labels_[index]; }

 protected:
  /// Returns a hasher that has consumed the sample count, the labels and the class names.
  Hasher hash_labels() const;

 private:
  std::vector<int64_t> labels_;
  std::vector<std::string> class_names_;
  int64_t sample_count_;
};

}  // namespace headrace
