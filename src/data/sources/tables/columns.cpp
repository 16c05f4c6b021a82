#include "data/sources/tables/columns.hpp"

#include <fmt/format.h>

#include <array>

#include "core/text/strings.hpp"
#include "core/text/table_reader.hpp"
#include "data/sources/common/directory_names.hpp"

namespace headrace::tables {
namespace {

using NameList = std::span<const std::string_view>;
using ColumnList = std::vector<size_t>;

/// In order of preference.
constexpr auto image_names = std::to_array<std::string_view>(
    {"file_name", "image_path", "img_path", "file_path",   "filepaths", "path",       "image",
     "images",    "img",        "file",     "image_name",  "img_name",  "image_file", "image_filename",
     "fname",     "image_id",   "img_id",   "image_index", "id_code",   "id",         "name"});
constexpr auto label_names = std::to_array<std::string_view>({"label", "labels", "target"});
constexpr auto class_names = std::to_array<std::string_view>(
    {"class", "classes", "class_name", "class_id", "label_name", "label_id", "fine_label", "category",
     "categories", "category_id", "tags", "diagnosis", "species", "breed"});
constexpr auto transcription_names =
    std::to_array<std::string_view>({"text", "words", "word", "transcription", "transcript", "sentence"});
constexpr auto caption_names =
    std::to_array<std::string_view>({"caption", "captions", "prompt", "description"});
constexpr auto split_names =
    std::to_array<std::string_view>({"split", "subset", "set", "dataset", "partition", "phase"});
/// A boolean column that assigns each row to one of two splits.
struct SplitFlag {
  std::string_view column_name, true_split, false_split;
};
constexpr auto split_flags = std::to_array<SplitFlag>({{"is_valid", "val", "train"},
                                                       {"is_val", "val", "train"},
                                                       {"is_validation", "val", "train"},
                                                       {"is_test", "test", "train"},
                                                       {"is_train", "train", "test"},
                                                       {"is_training", "train", "test"}});
/// Columns that are never labels, unless `label_columns` names them.
constexpr auto bookkeeping_names =
    std::to_array<std::string_view>({"", "unnamed:0", "index", "idx", "id", "image_id", "file_name", "fold",
                                     "kfold", "is_valid", "width", "height", "url", "patient_id"});
constexpr auto region_names =
    std::to_array<std::string_view>({"xmin", "x1", "bbox", "bboxes", "boxes", "objects", "encoded_pixels",
                                     "rle", "rle_mask", "segmentation"});
constexpr auto quantity_names = std::to_array<std::string_view>(
    {"age", "angle", "count", "distance", "mos", "price", "rating", "score", "value", "weight"});

bool matches_column_name(const std::string& column_name, NameList names) {
  return std::ranges::any_of(
      names, [&](std::string_view name) { return find_column({&column_name, 1}, name).has_value(); });
}

ColumnList filter_by_name(const Table& table, ColumnList columns, NameList names) {
  std::erase_if(columns,
                [&](size_t column) { return !matches_column_name(table.column_names[column], names); });
  return columns;
}

ColumnList get_columns_except(const Table& table, std::optional<size_t> excluded_column) {
  ColumnList columns;
  for (size_t column = 0; column < table.column_names.size(); ++column) {
    if (column != excluded_column) columns.push_back(column);
  }
  return columns;
}

ColumnList get_target_candidates(const Table& table, std::optional<size_t> image_column) {
  ColumnList columns = get_columns_except(table, image_column);
  std::erase_if(columns, [&](size_t column) {
    return column == table.split_column ||
           matches_column_name(table.column_names[column], bookkeeping_names) ||
           matches_column_name(table.column_names[column], split_names);
  });
  return columns;
}

std::string join_names(const Table& table, const ColumnList& columns) {
  constexpr size_t max_name_count = 30;
  std::vector<std::string_view> names;
  for (const size_t column : std::span(columns).first(std::min(columns.size(), max_name_count)))
    names.emplace_back(table.column_names[column]);
  return fmt::format("'{}'{}", fmt::join(names, "', '"), columns.size() > max_name_count ? ", ..." : "");
}

size_t require_column(const Table& table, const std::string& name, std::string_view option) {
  if (table.column_names.empty())
    fail_input("{} has no header row, so {} cannot select '{}'; add a header row, or remove the option",
               table.path.string(), option, name);
  const std::optional<size_t> column = find_column(table.column_names, name);
  if (!column) {
    fail_input("{} has no column '{}'; set {} to one of {}", table.path.string(), name, option,
               format_column_names(table));
  }
  if (std::ranges::count(table.column_names, table.column_names[*column]) > 1)
    fail_input("{} has several columns named '{}'; rename all but one", table.path.string(), name);
  return *column;
}

bool has_image_paths(const Table& table, size_t column) {
  const std::vector<int64_t> rows = table.get_sample_rows();
  return 2 * std::ranges::count_if(rows,
                                   [&](int64_t row) {
                                     const std::string_view cell = table.get_cell(row, column);
                                     return has_image_extension(cell) &&
                                            cell.find("://") == std::string_view::npos;
                                   }) >=
         std::max<int64_t>(std::ssize(rows), 1);
}

// Returns whether `path_column` has the file names of `name_column`, with or without their directories.
bool extends_file_names(const Table& table, size_t path_column, size_t name_column) {
  return std::ranges::all_of(table.get_sample_rows(), [&](int64_t row) {
    return table.get_cell(row, path_column).ends_with(table.get_cell(row, name_column));
  });
}

// Removes the columns that hold captions, regions or other files, and returns them.
ColumnList extract_unsupported_columns(const Table& table, ColumnList& columns) {
  ColumnList unsupported_columns;
  std::erase_if(columns, [&](size_t column) {
    const std::string& name = table.column_names[column];
    const bool is_text =
        matches_column_name(name, transcription_names) || matches_column_name(name, caption_names);
    if (!is_text && !table.nested_columns.contains(column) && !has_image_paths(table, column)) return false;
    unsupported_columns.push_back(column);
    return true;
  });
  return unsupported_columns;
}

ColumnList require_label_columns(const Table& table, std::optional<size_t> image_column,
                                 const SourceOptions& options) {
  const std::vector<std::string>& names = options.tables.label_columns;
  // A test table often has the columns of the training table, except its labels.
  const bool is_unlabeled_split =
      (options.split == "test" || !options.class_names.empty()) &&
      std::ranges::none_of(
          names,
          [&](const std::string& name) { return find_column(table.column_names, name).has_value(); }) &&
      (options.split == "test" ||
       (!table.column_names.empty() && get_target_candidates(table, image_column).empty()));
  ColumnList columns;
  for (size_t i = 0; i < names.size() && !is_unlabeled_split; ++i) {
    columns.push_back(require_column(table, names[i], "label_columns"));
    if (table.nested_columns.contains(columns.back()))
      fail_input(
          "{}: the column '{}' holds nested objects; set label_columns to a column of names, numbers or "
          "lists",
          table.path.string(), names[i]);
  }
  return columns;
}

// Without `has_split_name`, nearly all rows must name a split, since a class may be named `train`.
bool has_several_splits(const Table& table, size_t column, bool has_split_name) {
  constexpr size_t max_distinct_cell_count = 16;
  std::map<std::string_view, int64_t> row_count_by_cell;
  for (int64_t row = 0; row < table.get_row_count(); ++row) {
    ++row_count_by_cell[table.get_cell(row, column)];
    if (!has_split_name && row_count_by_cell.size() > max_distinct_cell_count) return false;
  }
  std::set<std::string_view> splits;
  int64_t assigned_count = 0;
  for (const auto& [cell, row_count] : row_count_by_cell) {
    const std::string_view split = parse_split_cell(table.column_names[column], cell);
    if (split.empty()) continue;
    // Paths and IDs, such as `train/a` and `test_17`, contain split names too.
    if (!has_split_name && detect_split_name(cell) == split &&
        cell.find_first_of("./\\0123456789") != std::string_view::npos)
      return false;
    splits.insert(split);
    assigned_count += row_count;
  }
  return splits.size() >= 2 &&
         (has_split_name || (splits.contains("train") && 4 * assigned_count >= 3 * table.get_row_count()));
}

}  // namespace

bool has_known_column_name(std::span<const std::string> cells, const TableOptions& options) {
  if (!options.image_column.empty() && find_column(cells, options.image_column)) return true;
  if (!options.label_columns.empty() && find_column(cells, options.label_columns.front())) return true;
  return std::ranges::any_of(cells, [](const std::string& cell) {
    return matches_column_name(cell, image_names) || matches_column_name(cell, label_names) ||
           matches_column_name(cell, class_names);
  });
}

bool is_class_column_name(const std::string& name) {
  const std::string lowercase_name = to_lower_ascii(name);
  return matches_column_name(name, label_names) || matches_column_name(name, class_names) ||
         lowercase_name.ends_with("id") || lowercase_name.find("label") != std::string::npos ||
         lowercase_name.find("class") != std::string::npos;
}

bool is_quantity_column_name(const std::string& name) { return matches_column_name(name, quantity_names); }

bool implies_text(std::span<const std::string> column_names, const SourceOptions& options) {
  if (has_targets_other_than(options.required_fields, {}) || options.tables.label_type != "auto")
    return false;
  const auto is_transcription = [](const std::string& name) {
    return matches_column_name(name, transcription_names);
  };
  if (!options.tables.label_columns.empty())
    return std::ranges::all_of(options.tables.label_columns, is_transcription);
  return std::ranges::any_of(column_names, is_transcription) && !has_label_column(column_names);
}

bool has_label_column(std::span<const std::string> column_names) {
  return std::ranges::any_of(column_names, [](const std::string& name) {
    return matches_column_name(name, label_names) || matches_column_name(name, class_names);
  });
}

std::optional<size_t> find_split_column(const Table& table, const TableOptions& options) {
  for (const bool has_split_name : {true, false}) {
    for (const size_t column : get_columns_except(table, {})) {
      const std::string& name = table.column_names[column];
      const bool is_target = has_label_column({&name, 1}) || matches_column_name(name, transcription_names) ||
                             find_column(options.label_columns, name);
      const bool is_candidate =
          has_split_name ? matches_column_name(name, split_names) || to_lower_ascii(name).ends_with("split")
                         : !is_target;
      if (is_candidate && has_several_splits(table, column, has_split_name)) return column;
    }
  }
  return {};
}

std::string_view parse_split_cell(const std::string& column_name, std::string_view cell) {
  for (const SplitFlag& flag : split_flags) {
    if (parse_flag(cell) && find_column({&column_name, 1}, flag.column_name))
      return parse_flag(cell) == 1 ? flag.true_split : flag.false_split;
  }
  return detect_split_name(cell);
}

size_t select_image_column(const Table& table, const TableOptions& options) {
  if (!options.image_column.empty()) return require_column(table, options.image_column, "image_column");
  if (table.column_names.empty()) return 0;
  ColumnList columns = get_columns_except(table, {});
  std::erase_if(columns, [&](size_t column) { return !has_image_paths(table, column); });
  if (columns.empty()) {
    for (const std::string_view name : image_names) {
      if (const std::optional<size_t> column = find_column(table.column_names, name)) return *column;
    }
    // The first column that pandas writes is an unnamed index.
    return table.column_names.size() > 1 && table.column_names.front().empty() ? 1 : 0;
  }
  const ColumnList named_columns = filter_by_name(table, columns, image_names);
  const ColumnList& candidates = named_columns.empty() ? columns : named_columns;
  for (const size_t column :
       std::span(candidates).first(std::min<size_t>(candidates.size(), image_names.size()))) {
    if (std::ranges::all_of(
            candidates, [&](size_t other_column) { return extends_file_names(table, column, other_column); }))
      return column;
  }
  fail_input("{} has several columns of image paths; set image_column to one of {}", table.path.string(),
             join_names(table, columns));
}

std::vector<size_t> select_label_columns(Table& table, std::optional<size_t> image_column,
                                         const SourceOptions& options) {
  if (options.tables.label_type == "none") return {};
  // The option applies to the training table, and another split may be a plain list.
  if (table.column_names.empty() && (options.tables.label_columns.empty() || !options.class_names.empty()))
    return {1};
  if (!options.tables.label_columns.empty()) return require_label_columns(table, image_column, options);

  ColumnList candidates = get_target_candidates(table, image_column);
  const ColumnList region_columns = filter_by_name(table, candidates, region_names);
  std::erase_if(candidates,
                [&](size_t column) { return std::ranges::binary_search(region_columns, column); });
  ColumnList unsupported_columns = extract_unsupported_columns(table, candidates);
  unsupported_columns.insert(unsupported_columns.end(), region_columns.begin(), region_columns.end());
  if (candidates.empty()) {
    if (unsupported_columns.empty()) return {};
    const std::string message =
        fmt::format("the column(s) {} of {} are not read as labels", join_names(table, unsupported_columns),
                    table.path.filename().string());
    if (options.required_fields.has_label)
      fail_input("{}: {}; set label_columns to a column of classes", table.path.string(), message);
    table.warnings.push_back(message + "; for transcriptions, set target to text");
    return {};
  }
  if (!region_columns.empty()) {
    fail_input(
        "{} has the column(s) {}, so its labels may describe regions instead of images; convert them to a "
        "box or mask format, set "
        "label_columns to one of {}, or set label_type to none",
        table.path.string(), join_names(table, region_columns), join_names(table, candidates));
  }
  for (const NameList names : {NameList(label_names), NameList(class_names)}) {
    const ColumnList named_columns = filter_by_name(table, candidates, names);
    if (named_columns.size() == 1) return named_columns;
    if (!named_columns.empty()) break;
  }
  if (candidates.size() == 1 || options.tables.label_type == "numeric" || has_only_flags(table, candidates))
    return candidates;
  fail_input(
      "{} has several columns that may be labels; set label_columns to one or more of {}, or set label_type "
      "to none",
      table.path.string(), join_names(table, candidates));
}

size_t select_text_column(const Table& table, std::optional<size_t> image_column,
                          const TableOptions& options) {
  if (options.label_columns.size() > 1)
    fail_input("label_columns has {} names, but a transcription is one column; keep one",
               options.label_columns.size());
  if (options.label_columns.empty() && table.column_names.empty()) return 1;
  ColumnList columns =
      options.label_columns.empty()
          ? get_target_candidates(table, image_column)
          : ColumnList{require_column(table, options.label_columns.front(), "label_columns")};
  std::erase_if(columns, [&](size_t column) {
    return table.nested_columns.contains(column) || table.declared_class_names.contains(column);
  });
  for (const NameList names : {NameList(transcription_names), NameList(label_names)}) {
    if (ColumnList named_columns = filter_by_name(table, columns, names); !named_columns.empty()) {
      columns = std::move(named_columns);
      break;
    }
  }
  if (columns.size() != 1) {
    fail_input("{} has {} of text; set label_columns to the transcriptions, among {}", table.path.string(),
               columns.empty() ? "no column" : "several columns", format_column_names(table));
  }
  return columns.front();
}

std::optional<int> parse_flag(std::string_view cell) {
  if (equals_ignoring_case(cell, "true")) return 1;
  if (equals_ignoring_case(cell, "false")) return 0;
  const int64_t value = parse_integer(cell).value_or(2);
  return std::abs(value) <= 1 ? std::optional(static_cast<int>(value)) : std::nullopt;
}

bool has_only_flags(const Table& table, std::span<const size_t> columns) {
  for (int64_t row = 0; row < table.get_row_count(); ++row) {
    if (!std::ranges::all_of(
            columns, [&](size_t column) { return parse_flag(table.get_cell(row, column)).has_value(); }))
      return false;
  }
  return true;
}

std::string format_column_names(const Table& table) {
  return join_names(table, get_columns_except(table, {}));
}

}  // namespace headrace::tables
