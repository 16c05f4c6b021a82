#include "data/sources/tables/table_dataset.hpp"

#include <utility>

#include "core/text/strings.hpp"
#include "core/text/table_reader.hpp"
#include "data/sources/classification/file_list.hpp"
#include "data/sources/common/directory_names.hpp"
#include "data/sources/common/split_names.hpp"
#include "data/sources/tables/columns.hpp"
#include "data/sources/tables/csv_table.hpp"
#include "data/sources/tables/image_locator.hpp"
#include "data/sources/tables/json_lines.hpp"
#include "data/sources/tables/row_selection.hpp"
#include "data/sources/tables/table_options.hpp"
#include "data/sources/tables/table_source.hpp"
#include "data/sources/text/text_list.hpp"

namespace headrace::tables {
namespace {

namespace fs = std::filesystem;

constexpr int64_t probed_row_count = 16;

// Hugging Face's imagefolder layout. Its column `text` is as often a caption as a transcription.
bool is_image_folder_metadata(const fs::path& path) { return path.stem() == "metadata"; }

bool reads_text(const fs::path& path, std::span<const std::string> column_names,
                const SourceOptions& options) {
  return is_text_requested(options) ||
         (!is_image_folder_metadata(path) && implies_text(column_names, options));
}

// In a one-column or two-column table with unusual names, the first row may be a sample instead of a header.
bool is_header_a_sample(const Table& table, const TableOptions& options) {
  if (table.column_names.size() > 2 || has_known_column_name(table.column_names, options)) return false;
  for (int64_t row = 0; row < table.get_row_count(); ++row) {
    if (table.get_cell(row, 1) == table.column_names.back()) return true;
  }
  return ImageLocator(table, 0, options).has_image(table.column_names.front());
}

Table read_table(const fs::path& path, const SourceOptions& options, int64_t max_row_count) {
  if (has_extension(path.native(), "jsonl") || has_extension(path.native(), "ndjson"))
    return read_json_lines(path, max_row_count);
  const std::optional<CsvHeader> header = find_csv_header(path, options.tables);
  if (!header) {
    const bool is_text_list =
        options.format == "text" || (options.required_fields.has_text && has_second_column(path));
    return is_text_list ? read_text_list(path, {.max_row_count = max_row_count})
                        : read_label_list(path, options.tables, max_row_count);
  }
  const std::vector<std::string>& names = header->column_names;
  // These two kinds of file are not RFC 4180: their quotes and commas may be part of the text.
  const bool is_easyocr_list =
      names == std::vector<std::string>{"filename", "words"} && !header->has_trailing_delimiter;
  if ((is_easyocr_list || (header->delimiter == '\t' && names.size() == 2)) &&
      header->has_paths_in_first_column && reads_text(path, names, options)) {
    Table table = read_text_list(path, {header->line_number, is_easyocr_list, max_row_count});
    const bool needs_names = !is_text_requested(options) || !options.tables.image_column.empty() ||
                             !options.tables.label_columns.empty();
    if (needs_names) table.column_names = names;
    return table;
  }
  Table table = read_csv_table(path, *header, max_row_count);
  if (is_text_requested(options) || !is_header_a_sample(table, options.tables)) return table;
  return read_label_list(path, options.tables, max_row_count);
}

std::optional<fs::path> find_first_file(const fs::path& directory, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (fs::is_regular_file(directory / name)) return directory / name;
  }
  return {};
}

std::optional<fs::path> find_split_table(const fs::path& directory, std::string_view split,
                                         const SourceOptions& options) {
  std::vector<std::string> names;
  for (const std::string& alias : get_split_aliases(split)) {
    for (const char* suffix : {".csv", "_labels.csv", "Labels.csv", ".tsv", ".jsonl"})
      names.push_back(alias + suffix);
    if (is_text_requested(options)) names.push_back(fmt::format("annotation_{}.txt", alias));
  }
  return find_first_file(directory, names);
}

std::vector<std::string> find_table_splits(const fs::path& directory, const SourceOptions& options) {
  std::vector<std::string> splits{"val", "test"};
  std::erase_if(splits,
                [&](const std::string& split) { return !find_split_table(directory, split, options); });
  return splits;
}

// Returns the table of `split`, or else the directory's only table.
std::optional<fs::path> find_table(const fs::path& directory, std::string_view split,
                                   const SourceOptions& options) {
  if (auto path = find_split_table(directory, split, options)) return path;
  std::vector<std::string> names{"metadata.jsonl", "metadata.csv", "labels.csv", "_classes.csv"};
  if (is_text_requested(options)) names.emplace_back("gt.txt");
  if (auto path = find_first_file(directory, names);
      path && (split == "train" || !find_split_table(directory, "train", options)))
    return path;
  return find_table_splits(directory, options).empty() ? find_split_table(directory, "train", options)
                                                       : std::nullopt;
}

bool has_class_directories(const fs::path& directory) {
  const std::vector<std::string> names = list_directory(directory).directories;
  return std::ranges::count_if(names,
                               [](const std::string& name) {
                                 return detect_split_name(name).empty() && !has_image_word(name);
                               }) >= 2 &&
         std::ranges::none_of(names, has_image_word);
}

// A table in a directory of classes, or one that describes other files, does not change how it is read.
bool describes_images(const fs::path& path, const SourceOptions& options) {
  Table table = read_table(path, options, probed_row_count);
  if (table.get_row_count() == 0) return false;
  const size_t image_column = select_image_column(table, options.tables);
  const bool is_metadata = is_image_folder_metadata(path) && find_column(table.column_names, "file_name");
  if (!is_metadata && !ImageLocator(table, image_column, options.tables).has_found_images()) return false;
  if (is_text_requested(options) || !options.tables.label_columns.empty()) return true;
  if (!has_class_directories(path.parent_path())) return true;
  return is_metadata && has_label_column(table.column_names);
}

// Rejects a training `table` that would be read as another split, or that would hide a labeled val directory.
void check_split_directories(const fs::path& directory, const Table& table, const SourceOptions& options) {
  const SplitDirectories splits = find_split_directories(list_directory(directory).directories);
  if (options.split != "train") {
    if (!splits.contains("train") && !find_split_table(directory, "train", options)) return;
    fail_input("{} has no table for the {} split, since {} is the training set; pass the path of that split",
               directory.string(), options.split, table.path.filename().string());
  }
  const auto entry = splits.find("val");
  if (entry == splits.end() || std::ranges::count(table.splits, "val") > 0) return;
  const fs::path val_directory = directory / entry->second;
  if (!has_class_directories(val_directory) && !find_table(val_directory, "val", options)) return;
  fail_input(
      "{} has a training table, but the labels of its val split are in {}; pass {} as the training set and "
      "{} as the validation set, or add val.csv",
      directory.string(), val_directory.string(), table.path.string(), val_directory.string());
}

// Prediction with a text model requests text, and accepts such a table.
bool has_only_paths(const Table& table) {
  return table.column_names.empty() ? !has_second_column(table.path) : table.column_names.size() == 1;
}

SourcePtr open_split(const fs::path& path, const SourceOptions& user_options) {
  SourceOptions options = user_options;
  options.tables = resolve_table_options(user_options);
  const bool is_directory = fs::is_directory(path);
  const std::optional<fs::path> table_path = is_directory ? find_table(path, options.split, options) : path;
  if (!table_path)
    fail_input("{} has no table for the {} split, such as {}.csv; pass the path of the table", path.string(),
               options.split, options.split);

  Table table = read_table(*table_path, options, all_rows);
  // Another split may store its labels in other columns than the training set does.
  if (user_options.tables.label_columns.empty() && !options.tables.label_columns.empty() &&
      !find_column(table.column_names, options.tables.label_columns.front()))
    options.tables.label_columns.clear();
  if (is_directory && find_split_table(path, "train", options))
    table.splits = find_table_splits(path, options);
  const size_t image_column = select_image_column(table, options.tables);
  // With one table for each split, the paths may be those of an earlier division of the images.
  const bool splits_by_path =
      is_directory ? find_table_splits(path, options).empty() : is_image_folder_metadata(path);
  const bool has_split_rows =
      select_split_rows(table, splits_by_path ? std::optional(image_column) : std::nullopt, options);
  if (is_directory &&
      (options.split == "train" || (!has_split_rows && !find_split_table(path, options.split, options))))
    check_split_directories(path, table, options);
  const ImageLocator locator(table, image_column, options.tables);
  locator.remove_rows_without_images(table);
  if (table.get_row_count() == 0) {
    table.errors.throw_if_any();
    fail_input("{} lists no images; write a path and a {} on each line", table.path.string(),
               is_text_requested(options) ? "text" : "label");
  }
  if (reads_text(*table_path, table.column_names, options) &&
      (options.format == "text" || !has_only_paths(table)))
    return make_text_table_source(table, locator.make_source(table, {}, {}),
                                  select_text_column(table, image_column, options.tables), options);

  TableLabels labels = read_labels(table, select_label_columns(table, image_column, options), options);
  if (labels.used_options.label_type == "auto") reject_one_row_per_label(table, image_column, labels.labels);
  // The file source stores class labels, so that its fingerprint equals that of the same class directories.
  const bool has_classes = !labels.labels.empty();
  SourcePtr images = locator.make_source(table, std::exchange(labels.labels, {}),
                                         has_classes ? labels.class_names : std::vector<std::string>());
  return make_table_source(table, std::move(images), std::move(labels), user_options.tables);
}

}  // namespace

bool probe_table_file(const fs::path& path, const SourceOptions& /*options*/) {
  return !fs::is_directory(path);
}

bool probe_table_directory(const fs::path& path, const SourceOptions& options) {
  if (!fs::is_directory(path)) return false;
  std::optional<fs::path> table_path = find_table(path, "train", options);
  if (!table_path) table_path = find_table(path, options.split, options);
  if (!table_path) return false;
  try {
    return describes_images(*table_path, options);
  } catch (const InputError&) {
    return !has_class_directories(path);  // Opening the table reports the error.
  }
}

SourcePtr open_table_dataset(const fs::path& path, const SourceOptions& options) {
  return open_split(path, inherit_training_classes(path, options, open_split));
}

}  // namespace headrace::tables
