#include "data/sources/common/class_labels.hpp"

#include <utf8proc.h>

#include "core/error.hpp"
#include "core/text/line_reader.hpp"

namespace headrace {

std::vector<std::string> make_numeric_class_names(std::span<const int64_t> labels) {
  const int64_t max_label = labels.empty() ? -1 : std::ranges::max(labels);
  if (max_label >= max_class_count)
    fail_input("a label is {}; use labels from 0 to {}", max_label, max_class_count - 1);
  std::vector<std::string> names;
  for (int64_t label = 0; label <= max_label; ++label) names.push_back(std::to_string(label));
  return names;
}

std::string normalize_class_name(const std::string& name) {
  const std::unique_ptr<uint8_t, decltype(&std::free)> folded_name(
      utf8proc_NFKC_Casefold(as_bytes(name).data()), std::free);
  // Names of one or two characters may be distinct classes that differ only in case.
  return !folded_name || name.size() < 3
             ? name
             : std::string(trim_text(reinterpret_cast<const char*>(folded_name.get()), "."));
}

LabeledSource::LabeledSource(std::vector<int64_t> labels, std::vector<std::string> class_names,
                             int64_t sample_count)
    : labels_(std::move(labels)),
      class_names_(class_names.empty() ? make_numeric_class_names(labels_) : std::move(class_names)),
      sample_count_(sample_count) {
  if (!labels_.empty() && std::ssize(labels_) != sample_count) {
    fail_input("there are {} labels for {} images; provide one label per image", labels_.size(),
               sample_count);
  }
}

Hasher LabeledSource::hash_labels() const {
  Hasher hasher;
  hasher.add(sample_count_);
  for (const int64_t label : labels_) hasher.add(label);
  for (const std::string& name : class_names_) hasher.add(as_bytes(name));
  return hasher;
}

}  // namespace headrace
