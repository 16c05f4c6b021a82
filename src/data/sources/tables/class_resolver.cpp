#include "data/sources/tables/class_resolver.hpp"

#include <unordered_map>

#include "core/text/line_reader.hpp"
#include "data/sources/common/class_labels.hpp"

namespace headrace::tables {
namespace {

using LabelByName = std::unordered_map<std::string_view, int64_t>;

bool is_integer_label(const LabelText& label) { return parse_integer(label.text).has_value(); }

// Returns whether `label` is text such as "1.5" or "1 2", which is neither an integer label nor a class name.
bool is_malformed_number(const LabelText& label) {
  return label.text.find_first_not_of("0123456789+-.,; \t") == std::string_view::npos &&
         !is_integer_label(label);
}

LabelByName index_class_names(const std::vector<std::string>& class_names) {
  LabelByName label_by_name;
  for (int64_t label = 0; label < std::ssize(class_names); ++label)
    label_by_name.emplace(class_names[label], label);
  return label_by_name;
}

std::vector<std::string> collect_class_names(Table& table, std::span<const LabelText> texts,
                                             bool accepts_any_name) {
  std::vector<std::string> class_names;
  std::unordered_map<std::string, std::string_view> normalized_names;
  for (const LabelText& label : texts) {
    if (!accepts_any_name && is_malformed_number(label)) continue;
    const auto [existing_entry, inserted] =
        normalized_names.try_emplace(normalize_class_name(class_names.emplace_back(label.text)), label.text);
    if (inserted) continue;
    table.errors.add(
        fmt::format("{}: the classes '{}' and '{}' differ only in case or formatting; use one name, or use "
                    "integer labels",
                    table.get_location(label.row), label.text, existing_entry->second));
  }
  std::ranges::sort(class_names);
  return class_names;
}

// The texts are indices into `declared_names`, which may differ from the training set's `class_names`.
std::vector<int64_t> resolve_declared_classes(Table& table, std::span<const LabelText> texts,
                                              const std::vector<std::string>& declared_names,
                                              std::vector<std::string>& class_names) {
  if (class_names.empty()) class_names = declared_names;
  const bool has_same_names = class_names == declared_names;
  const LabelByName label_by_name = index_class_names(class_names);
  std::vector<int64_t> labels;
  for (const LabelText& label : texts) {
    const int64_t index = parse_integer(label.text).value_or(-1);
    int64_t& value = labels.emplace_back(-1);
    if (index < 0 || index >= std::ssize(declared_names)) {
      table.errors.add(fmt::format("{}: the label is {}, but the schema declares {} classes",
                                   table.get_location(label.row), label.text, declared_names.size()));
    } else if (const auto entry = label_by_name.find(declared_names[index]); entry != label_by_name.end()) {
      value = has_same_names ? index : entry->second;
    } else {
      table.errors.add(fmt::format("{}: the class is '{}'; use one of the training set's {} classes",
                                   table.get_location(label.row), declared_names[index], class_names.size()));
    }
  }
  return labels;
}

}  // namespace

std::vector<int64_t> resolve_classes(Table& table, size_t column, std::span<const LabelText> texts,
                                     bool accepts_any_name, std::vector<std::string>& class_names) {
  if (const auto entry = table.declared_class_names.find(column); entry != table.declared_class_names.end())
    return resolve_declared_classes(table, texts, entry->second, class_names);
  const int64_t integer_count = std::ranges::count_if(texts, is_integer_label);
  const int64_t name_count = std::ssize(texts) - integer_count -
                             (accepts_any_name ? 0 : std::ranges::count_if(texts, is_malformed_number));
  // A single name among integers would otherwise silently renumber every class.
  if (class_names.empty() && name_count > 0 && (accepts_any_name || name_count >= integer_count))
    class_names = collect_class_names(table, texts, accepts_any_name);
  LabelByName label_by_name = index_class_names(class_names);
  const auto is_class_name = [&](const LabelText& label) { return label_by_name.contains(label.text); };
  const bool match_by_name =
      (name_count > 0 && !class_names.empty()) || std::ranges::all_of(texts, is_class_name);

  std::vector<int64_t> labels;
  for (const LabelText& label : texts) {
    const int64_t value = !match_by_name         ? parse_integer(label.text).value_or(-1)
                          : is_class_name(label) ? label_by_name[label.text]
                                                 : -1;
    const bool is_valid =
        value >= 0 && value < (class_names.empty() ? max_class_count : std::ssize(class_names));
    labels.push_back(is_valid ? value : -1);
    if (is_valid) continue;
    const std::string hint =
        is_malformed_number(label) ? "; use one integer or a class name, or set label_type"
        : !class_names.empty() ? fmt::format("; use one of the training set's {} classes", class_names.size())
        : is_integer_label(label)
            ? fmt::format("; use labels from 0 to {}, or set label_type to numeric", max_class_count - 1)
            : " among numbers; use only integers or only class names";
    table.errors.add(fmt::format("{}: the label is '{}'{}", table.get_location(label.row), label.text, hint));
  }
  return labels;
}

}  // namespace headrace::tables
