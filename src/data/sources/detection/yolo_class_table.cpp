#include "data/sources/detection/yolo_class_table.hpp"

#include <unordered_map>

#include "core/error.hpp"
#include "data/sources/common/class_labels.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;
using LabelByName = std::unordered_map<std::string_view, int64_t>;

LabelByName index_names(const std::vector<std::string>& names) {
  LabelByName label_by_name;
  for (int64_t label = 0; label < std::ssize(names); ++label) label_by_name.emplace(names[label], label);
  return label_by_name;
}

// Returns whether a name of `names` is in `base_names`, but at another index.
bool has_reordered_name(const std::vector<std::string>& names, const std::vector<std::string>& base_names) {
  const LabelByName label_by_name = index_names(base_names);
  for (size_t i = 0; i < names.size(); ++i) {
    if (label_by_name.contains(names[i]) && (i >= base_names.size() || base_names[i] != names[i]))
      return true;
  }
  return false;
}

bool is_list_prefix(const std::vector<std::string>& names, const std::vector<std::string>& base_names) {
  return std::ranges::mismatch(names, base_names).in1 == names.end();
}

}  // namespace

YoloClassTable::YoloClassTable(const std::vector<std::string>& label_directories,
                               YoloClasses declared_classes, const std::vector<std::string>& training_names)
    : lists_{{std::move(declared_classes)}}, has_declared_names_(!lists_[0].classes.names.empty()) {
  const YoloLineFormat declared_format = lists_[0].classes.line_format;
  // A list next to the declaring file, or above it, is superseded by that file.
  const fs::path search_limit =
      has_declared_names_ ? fs::absolute(lists_[0].classes.origin).parent_path() : "";
  std::map<fs::path, size_t> list_index_by_path;
  std::string unlisted_directory;
  for (const std::string& directory : label_directories) {
    const fs::path path = find_class_list_path(directory, search_limit);
    if (path.empty()) {
      unlisted_directory = directory;
      continue;
    }
    const auto [entry, inserted] = list_index_by_path.try_emplace(path, 0);
    if (inserted) {
      YoloClasses classes = read_class_list(path);
      if (classes.names.empty()) unlisted_directory = directory;
      classes.line_format.merge(declared_format);
      const ClassList& last_list = lists_.back();
      if (lists_[0].classes.names.empty()) {
        lists_[0].classes = std::move(classes);
      } else if (has_declared_names_ ? has_reordered_name(classes.names, lists_[0].classes.names)
                                     : !is_list_prefix(classes.names, lists_[0].classes.names)) {
        // Declared names that only rename the classes keep their indices.
        entry->second = lists_.size();
        lists_.push_back({std::move(classes), last_list.label_offset + std::ssize(last_list.classes.names)});
      }
    }
    list_index_by_directory_[directory] = entry->second;
  }
  if (lists_[0].classes.names.empty()) {
    lists_[0].classes.names = training_names;
    lists_[0].classes.origin = "the training set";
  }
  for (const auto& [classes, label_offset] : lists_) {
    if (has_declared_names_ || unlisted_directory.empty() ||
        is_list_prefix(lists_[0].classes.names, classes.names))
      continue;
    fail_input("{} has no class list, and {} and {} differ; copy the one that its labels use into it",
               unlisted_directory, lists_[0].classes.origin, classes.origin);
  }
}

const YoloClassTable::ClassList& YoloClassTable::get_class_list(const fs::path& label_path) const {
  const auto it = list_index_by_directory_.find(label_path.parent_path());
  return lists_[it == list_index_by_directory_.end() ? 0 : it->second];
}

void YoloClassTable::merge_classes(DetectionAnnotations& annotations) const {
  const YoloClasses& base_classes = lists_[0].classes;
  annotations.class_names = base_classes.names;
  if (base_classes.names.empty() && !annotations.boxes.empty())
    annotations.class_names =
        make_numeric_class_names(std::array{std::ranges::max(annotations.boxes, {}, &Box::label).label});
  if (lists_.size() == 1) return;

  // Only the classes that have boxes extend the first list.
  std::map<int64_t, int64_t> merged_labels;
  for (const Box& box : annotations.boxes) merged_labels.try_emplace(box.label, box.label);
  LabelByName label_by_name = index_names(base_classes.names);
  for (auto& [label, merged_label] : merged_labels) {
    const ClassList& list = *std::prev(std::ranges::upper_bound(lists_, label, {}, &ClassList::label_offset));
    if (list.label_offset == 0) continue;
    const std::string& name = list.classes.names[label - list.label_offset];
    const auto [entry, inserted] = label_by_name.try_emplace(name, annotations.class_names.size());
    if (inserted && has_declared_names_) {
      fail_input("labels use the class '{}' of {}, which {} lacks; add it there, or delete the outdated list",
                 name, list.classes.origin, base_classes.origin);
    }
    if (inserted) annotations.class_names.push_back(name);
    merged_label = entry->second;
  }
  for (Box& box : annotations.boxes) box.label = merged_labels[box.label];
  annotations.warnings.push_back(
      fmt::format("{} differs from {}, so the classes of its label files are matched by name",
                  lists_[1].classes.origin, base_classes.origin));
}

}  // namespace headrace
